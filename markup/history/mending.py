"""Put a short note in the place of whatever a history holds that no template can render.

An agent sends its whole history with every request, so one refusal would end its session.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from ...report import GlmtoolError, LimitError, excerpt
from ...storage.json_text import to_json
from ..messages.pictures import MAX_PICTURES, See, image_url_of
from ..messages.reading import LOST_CALL, REASONING_FIELDS, TEXT_PARTS, read_call
from ..messages.tools import is_tool_name

_DROPPED_AT_ONCE = 16


def in_place_of(kind: str) -> str:
    """Return the note that stands for content of a type that the model cannot read."""
    return f"[Content of type {kind[:40]} is left out: this model cannot read it.]\n"


def question_index(roles: Sequence[object]) -> int | None:
    """Find the message that the user has just written. A fault in it is still theirs to mend.

    A user's message right after a tool's result is not one: agents pass a tool's images in it.
    """
    spoken = [n for n, role in enumerate(roles) if role not in ("system", "developer")]
    last_two = [roles[n] for n in spoken[-2:]]
    return spoken[-1] if last_two[-1:] == ["user"] and last_two[0] != "tool" else None


def mended(messages: Any, see: See | None = None) -> Any:
    """Replace broken calls and unreadable content with notes, except in the newest question.

    What has not even a message's shape is left for `read_messages` to name.
    """
    if not (isinstance(messages, list | tuple) and all(isinstance(m, Mapping) for m in messages)):
        return messages
    question = question_index([message.get("role") for message in messages])
    readable = _Readable(messages, question, see)
    drafts = (
        m if index == question else _with_text(m, readable) for index, m in enumerate(messages)
    )
    return list(without_calls(drafts, _is_broken, noted=True))


class _Readable:
    """Decides, in their order, which of a history's images the model is shown."""

    def __init__(self, messages: Sequence[Any], question: int | None, see: See | None) -> None:
        counts = [
            sum(image_url_of(part) is not None for part in _parts(m)) if see else 0
            for m in messages
        ]
        if question is not None and counts[question] > MAX_PICTURES:
            raise LimitError(
                f"The message has {counts[question]:,} images, and the limit is {MAX_PICTURES}."
            )
        # The oldest go, and many at a time, since each time loses the cache from there on.
        excess = max(sum(counts) - MAX_PICTURES, 0)
        self._see, self._too_old = see, excess + -excess % _DROPPED_AT_ONCE

    def __call__(self, url: str) -> bool:
        self._too_old -= 1
        with suppress(GlmtoolError):
            return bool(self._see and self._too_old < 0 and self._see(url))
        return False


def _parts(message: Mapping[str, Any]) -> Sequence[Any]:
    content = message.get("content")
    return (
        content if isinstance(content, list | tuple) and message.get("role") != "assistant" else ()
    )


def _with_text(message: Mapping[str, Any], readable: _Readable) -> Mapping[str, Any]:
    content = message.get("content")
    if isinstance(content, list | tuple):
        urls = map(image_url_of, content if _parts(message) else [None] * len(content))
        pairs = zip(content, urls, strict=True)
        content = [
            part if url is not None and readable(url) else _part(part) for part, url in pairs
        ]
    elif not isinstance(content, str) and message.get("role") in ("tool", "function"):
        content = "" if content is None else to_json(content)
    odd = (name for name in REASONING_FIELDS if not isinstance(message.get(name, ""), str))
    return {**message, **dict.fromkeys(odd), "content": content}


def _part(part: Any) -> Any:
    kind = part.get("type") if isinstance(part, dict) else None
    if not isinstance(kind, str) or kind in TEXT_PARTS:
        return part
    return "" if "thinking" in kind or "reasoning" in kind else in_place_of(kind)


def without_calls(
    messages: Iterable[Any], is_broken: Callable[[dict[str, Any]], bool], *, noted: bool
) -> Iterator[Any]:
    """Leave out the broken calls. Their results follow those of the whole calls, marked LOST_CALL.

    If `noted`, a note in the content takes each call's place.
    """
    names: dict[str | int, str] = {}  # of the broken calls, by their id or else their place
    for is_result, run in groupby(messages, _is_result):
        if is_result:
            results = [_marked(result, place, names) for place, result in enumerate(run)]
            yield from sorted(results, key=lambda result: LOST_CALL in result)
            continue
        for message in run:
            calls = message.get("tool_calls") if isinstance(message, Mapping) else None
            places = enumerate(calls if isinstance(calls, list | tuple) else ())
            broken = {n: call for n, call in places if isinstance(call, dict) and is_broken(call)}
            names = {_key(c.get("id"), n): _name(c) or "tool" for n, c in broken.items()}
            yield _without(message, broken, noted) if broken else message


def _is_result(message: Any) -> bool:
    return isinstance(message, Mapping) and message.get("role") == "tool"


def _key(id: object, place: int) -> str | int:
    return str(id) if id else place


def _marked(result: Any, place: int, names: Mapping[str | int, str]) -> Mapping[str, Any]:
    name = names.get(_key(result.get("tool_call_id"), place))
    return {**result, LOST_CALL: name} if name else result


def _without(
    message: Mapping[str, Any], broken: Mapping[int, Any], noted: bool
) -> Mapping[str, Any]:
    whole = [call for place, call in enumerate(message["tool_calls"]) if place not in broken]
    content = message.get("content") or []
    if not (noted and isinstance(content, str | list)):
        return {**message, "tool_calls": whole}
    parts = [content] if isinstance(content, str) else content
    return {**message, "content": [*parts, *map(_note, broken.values())], "tool_calls": whole}


def _is_broken(call: dict[str, Any]) -> bool:
    try:
        read_call(call)
    except ValueError:
        return True
    return False


def _name(call: dict[str, Any]) -> str | None:
    function = call.get("function", call)
    name = function.get("name") if isinstance(function, dict) else None
    return name if is_tool_name(name) else None


def _note(call: dict[str, Any]) -> str:
    name = excerpt(_name(call) or "a tool")
    return f"\n[A call to {name} is left out: it was cut off or not valid.]"
