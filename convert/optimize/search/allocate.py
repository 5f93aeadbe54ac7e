"""Spend a budget of bytes on the tensors where it removes the most error: a knapsack problem."""

import heapq
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gguf import GGMLQuantizationType

_PRICES, _BISECTIONS = 14.0, 12  # the price of time is searched between 2**-14 and 2**14


class Offer(NamedTuple):
    """One type that a tensor could have."""

    size: int
    cost: float
    """The KL divergence that the tensor is expected to add in this type."""
    type: GGMLQuantizationType
    time: float = 0
    """What the tensor then adds to the time of a token."""


def allocate(offers: Mapping[str, Sequence[Offer]], budget: int) -> dict[str, Offer]:
    """Take one offer for each tensor, at the least total cost within `budget` bytes.

    Each tensor starts at its smallest. The upgrade that saves the most for each byte is then taken,
    again and again, among those that still fit. If even the smallest do not fit, they are returned.
    """
    chosen = {name: min(own) for name, own in offers.items()}
    left = budget - sum(offer.size for offer in chosen.values())
    queue: list[tuple[float, str, Offer]] = []

    def propose(name: str) -> None:
        now = chosen[name]
        upgrades = [
            ((offer.cost - now.cost) / (offer.size - now.size), name, offer)
            for offer in offers[name]
            if 0 < offer.size - now.size <= left and offer.cost <= now.cost
        ]
        if upgrades:
            heapq.heappush(queue, min(upgrades))

    for name in offers:
        propose(name)
    while queue:
        _, name, offer = heapq.heappop(queue)
        if (more := offer.size - chosen[name].size) <= left:
            chosen[name], left = offer, left - more
        propose(name)
    return chosen


def allocate_in_time(
    offers: Mapping[str, Sequence[Offer]], budget: int, most_time: float
) -> dict[str, Offer]:
    """Allocate within a limit on time too. If no choice keeps it, the fastest is returned.

    Time is added to the cost, at the lowest price at which the choice is fast enough.
    """
    chosen = allocate(offers, budget)
    if _time(chosen) <= most_time:
        return chosen
    unit = sum(offer.cost for offer in chosen.values()) / _time(chosen)

    def at_price(exponent: float) -> dict[str, Offer]:
        price = unit * 2**exponent
        priced = {
            name: [offer._replace(cost=offer.cost + price * offer.time) for offer in own]
            for name, own in offers.items()
        }
        return allocate(priced, budget)

    low, high, chosen = -_PRICES, _PRICES, at_price(_PRICES)
    for _ in range(_BISECTIONS):
        if _time(found := at_price(middle := (low + high) / 2)) <= most_time:
            high, chosen = middle, found
        else:
            low = middle
    return chosen


def _time(chosen: Mapping[str, Offer]) -> float:
    return sum(offer.time for offer in chosen.values())
