"""Remove broken calls from a history.

A stream cannot take back a call that fails halfway, so a client may send that half back.
"""

import threading
from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache

from ..markup.history.mending import without_calls
from ..markup.messages.reading import LOST_CALL

_MAX_REMEMBERED = 4096


class AbandonedCalls:
    """The ids of recent calls that were partly streamed and never finished."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ids: LRUCache[str, bool] = LRUCache(_MAX_REMEMBERED)

    def add(self, id: str) -> None:
        with self._lock:
            self._ids[id] = True

    def removed_from(self, messages: Sequence[Any]) -> Sequence[Any]:
        """Drop these calls, whose text is in the content. Their results stay a tool's."""
        if not (self._ids and isinstance(messages, list)):
            return messages
        marked = map(self._marked, messages)  # a client may drop the call and keep its result
        return list(without_calls(marked, lambda call: self._has(call.get("id")), noted=False))

    def _marked(self, message: Any) -> Any:
        is_lost = isinstance(message, dict) and self._has(message.get("tool_call_id"))
        return {**message, LOST_CALL: "tool"} if is_lost else message

    def _has(self, id: object) -> bool:
        with self._lock:
            return isinstance(id, str) and self._ids.get(id, False)
