"""Keep tools in the order in which they first came. Clients shuffle them, which loses the cache."""

from cachetools import LRUCache

from ..markup.messages import ChatItem

_MAX_REMEMBERED = 256


class ToolOrder:
    """The first order of each recent set of tools."""

    def __init__(self) -> None:
        self._orders: LRUCache[frozenset[str], list[str]] = LRUCache(_MAX_REMEMBERED)

    def settled(self, tools: list[ChatItem]) -> list[ChatItem]:
        by_name = {tool["function"]["name"]: tool for tool in tools}
        return [by_name[name] for name in self._orders.setdefault(frozenset(by_name), [*by_name])]
