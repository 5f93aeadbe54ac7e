"""Keep tools in the order in which they first came. Clients shuffle them, which loses the cache."""

import json
import threading

from cachetools import LRUCache

from ..markup.messages.reading import ChatItem
from .reply_store import ReplyStore

_MAX_REMEMBERED = 256


class ToolOrder:
    """The first order of each recent set of tools."""

    def __init__(self, store: ReplyStore | None = None) -> None:
        self._store, self._lock = store, threading.Lock()
        self._orders: LRUCache[bytes, list[str]] = LRUCache(_MAX_REMEMBERED)

    def settled(self, tools: list[ChatItem]) -> list[ChatItem]:
        """Return the tools in the order in which this set of them first came."""
        by_name = {tool["function"]["name"]: tool for tool in tools}
        key, store = (
            json.dumps(sorted(by_name)).encode(),
            self._store if tools else None,
        )
        with self._lock:
            if key not in self._orders:
                self._orders[key] = (store and store.get(key)) or [*by_name]
                if store:
                    store.put(key, self._orders[key])
            elif store:
                store.touch([key])
            return [by_name[name] for name in self._orders[key]]
