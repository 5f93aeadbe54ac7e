"""Remove broken calls from a history.

A stream cannot take back a call that fails halfway, so a client may send that half back.
"""

import threading
from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache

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
        """Drop these calls, whose text is in the content. Their results become user messages."""
        if not (self._ids and isinstance(messages, list)):
            return messages
        return [self._without(m) if isinstance(m, dict) else m for m in messages]

    def _without(self, message: dict[str, Any]) -> dict[str, Any]:
        if self._has(message.get("tool_call_id")):
            return {"role": "user", "content": message.get("content") or ""}
        if not isinstance(calls := message.get("tool_calls"), list):
            return message
        whole = [c for c in calls if not (isinstance(c, dict) and self._has(c.get("id")))]
        return {**message, "tool_calls": whole}

    def _has(self, id: object) -> bool:
        with self._lock:
            return isinstance(id, str) and self._ids.get(id, False)
