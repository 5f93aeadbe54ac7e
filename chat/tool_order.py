"""Keep tools in the order in which they first came. Clients shuffle them, which loses the cache."""

import json

from cachetools import LRUCache

from ..markup.messages.reading import ChatItem
from .reply_store import ReplyStore

_MAX_REMEMBERED = 256


class ToolOrder:
    """The first order of each recent set of tools."""

    def __init__(self, notebook: ReplyStore | None = None) -> None:
        self._notebook = notebook
        self._orders: LRUCache[bytes, list[str]] = LRUCache(_MAX_REMEMBERED)

    def settled(self, tools: list[ChatItem]) -> list[ChatItem]:
        by_name = {tool["function"]["name"]: tool for tool in tools}
        key, notebook = json.dumps(sorted(by_name)).encode(), self._notebook if tools else None
        if key not in self._orders:
            self._orders[key] = (notebook and notebook.get(key)) or [*by_name]
            if notebook:
                notebook.put(key, self._orders[key])
        elif notebook:
            notebook.touch([key])
        return [by_name[name] for name in self._orders[key]]
