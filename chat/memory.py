"""Remember the ids of recent replies, and recognise each when a history carries it back.

A template seldom renders a reply exactly as the model wrote it, and one different token loses the
cache from there. A reply is not remembered if a stop string ended it, if a limit cut its thought,
or if it continued a client's text.

The key is a chain of SHA-256 that each message extends. Another hash would lose every stored
conversation.
"""

import hashlib
import json
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cachetools import LRUCache

from ..engine.tokens import token_array
from ..markup.history.splice import SampledReply
from ..markup.messages.pictures import PICTURES
from ..markup.messages.reading import ChatItem
from .reply_store import ReplyStore

MAX_BYTES = 32 << 20
_ENTRY_BYTES = 512


class _Remembered(NamedTuple):
    """A reply's token ids, and a digest of its thought."""

    written: SampledReply
    thought: bytes


class HistoryKey(NamedTuple):
    """Identifies the tools and the messages of a conversation so far."""

    digest: bytes
    defaults: Mapping[str, Mapping[str, str]]
    """For each tool, the JSON of its parameters' defaults."""


class ReplyMemory:
    """Recent replies, each stored under a digest of itself and the conversation before it."""

    def __init__(self, store: ReplyStore | None = None) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._entries: LRUCache[tuple[bytes, object], _Remembered] = LRUCache(MAX_BYTES, _size)

    def recall(
        self, messages: Sequence[ChatItem], tools: Sequence[ChatItem]
    ) -> tuple[dict[int, SampledReply], HistoryKey]:
        """Return the unedited replies of this model by index, and the key of the whole history."""
        defaults = {tool["function"]["name"]: _defaults(tool["function"]) for tool in tools}
        conversation = HistoryKey(_digest(b"", json.dumps(tools, sort_keys=True)), defaults)
        found, used = {}, []
        for index, message in enumerate(messages):
            conversation = _extended(conversation, message)
            if message["role"] != "assistant":
                continue
            thought = _thought(message)
            with self._lock:
                entries = [self._entries.get(key) for key in _keys(conversation, message)]
            entries = entries if any(entries) else [self._stored(conversation)]
            # Many clients drop the thought. One that is there must be the same.
            if entry := next((e for e in entries if e and thought in (b"", e.thought)), None):
                found[index] = entry.written
                used.append(conversation.digest)
        if self._store:
            self._store.touch(used)
        return found, conversation

    def remember(self, conversation: HistoryKey, reply: ChatItem, written: SampledReply) -> None:
        """Store a reply's ids under the conversation that it answers."""
        entry, conversation = _Remembered(written, _thought(reply)), _extended(conversation, reply)
        if self._store:
            record = [list(written.ids), written.has_thought, entry.thought.hex()]
            self._store.put(conversation.digest, record)
        if _size(entry) <= MAX_BYTES:
            with self._lock:
                for key in _keys(conversation, reply):
                    self._entries[key] = entry

    def _stored(self, conversation: HistoryKey) -> _Remembered | None:
        if not (record := self._store and self._store.get(conversation.digest)):
            return None
        ids, has_thought, thought = record
        return _Remembered(SampledReply(token_array(ids), has_thought), bytes.fromhex(thought))


def _keys(conversation: HistoryKey, reply: ChatItem) -> list[tuple[bytes, object]]:
    """Return a reply's keys, most specific first, since two replies may have the same words."""
    call_id = reply["tool_calls"][0].get("id") if "tool_calls" in reply else None
    details = [*filter(None, [call_id, _thought(reply)]), None]
    return [(conversation.digest, detail) for detail in details]


def _extended(conversation: HistoryKey, message: ChatItem) -> HistoryKey:
    """Add a message to the key. Thoughts, ids, spacing, defaults and key order are ignored."""
    digest, defaults = conversation
    calls = [_without_defaults(c["function"], defaults) for c in message.get("tool_calls", ())]
    content = message["content"].strip() if message["role"] == "assistant" else message["content"]
    for offset, picture in message.get(PICTURES, ()):
        digest = _digest(digest, str(offset), picture.digest.hex())
    return HistoryKey(_digest(digest, message["role"], _canonical(calls), content), defaults)


def _defaults(function: ChatItem) -> dict[str, str]:
    properties = function.get("parameters", {}).get("properties")
    schemas = properties.items() if isinstance(properties, dict) else ()
    return {
        k: _canonical(s["default"]) for k, s in schemas if isinstance(s, dict) and "default" in s
    }


def _without_defaults(function: ChatItem, defaults: Mapping[str, Mapping[str, str]]) -> ChatItem:
    """Drop arguments that equal their defaults. Claude Code adds them to calls it sends back."""
    if not (usual := defaults.get(function["name"])):
        return function
    given = function["arguments"].items()
    arguments = {k: v for k, v in given if k not in usual or _canonical(v) != usual[k]}
    return {**function, "arguments": arguments}


def _canonical(value: Any) -> str:
    text = json.dumps(value, sort_keys=True)
    if ".0" not in text:
        return text
    # JavaScript writes 2.0 as 2.
    return json.dumps(json.loads(text, parse_float=lambda number: _whole_if_it_is(float(number))))


def _whole_if_it_is(number: float) -> float:
    return int(number) if number.is_integer() else number


def _thought(message: ChatItem) -> bytes:
    text = message.get("reasoning_content", "").strip()
    return _digest(b"", text) if text else b""


def _digest(before: bytes, *texts: str) -> bytes:
    """Extend a chain of hashes, which keys stored replies. Only the last text may break a line."""
    return hashlib.sha256(before + "\n".join(texts).encode(errors="surrogatepass")).digest()


def _size(entry: _Remembered) -> int:
    return _ENTRY_BYTES + 4 * len(entry.written.ids)
