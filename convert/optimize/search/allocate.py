"""Spend a budget of bytes on the tensors where it removes the most error: a knapsack problem."""

import heapq
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gguf import GGMLQuantizationType


class Offer(NamedTuple):
    """One type that a tensor could have."""

    size: int
    cost: float
    """The KL divergence that the tensor is expected to add in this type."""
    type: GGMLQuantizationType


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
