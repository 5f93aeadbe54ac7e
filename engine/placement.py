"""Fit a model that is too large for the GPUs: its experts go to the CPU first, then whole layers.

Only a few of a layer's experts are read for each token, so they cost the least to leave behind.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from .context_size import LEAST_CONTEXT, fitting_context
from .footprint import Footprint

MARGIN = 768 << 20
"""Left free on each GPU, for what CUDA's libraries and llama.cpp's pool take while they run."""


class Placement(NamedTuple):
    """A context size, and a division of the weights between the CPU and the GPUs."""

    context: int
    layers: tuple[int, ...]
    """How many each GPU gets. They are the model's last ones."""
    n_cpu_moe: int
    """So many layers, from the first, keep their experts on the CPU."""

    @property
    def flags(self) -> str:
        """The same, on a command line."""
        flags = f"-c {self.context} -ngl {sum(self.layers)}"
        flags += f" --n-cpu-moe {self.n_cpu_moe}" * bool(self.n_cpu_moe)
        return flags + f" --tensor-split {','.join(map(str, self.layers))}" * (len(self.layers) > 1)


def place(
    model: Footprint, free: Sequence[int], context: int | None, trained: int
) -> Placement | None:
    """None if it fits as llama.cpp would place it. `free` is each GPU's memory, in bytes."""
    if _fits_unaided(model, free, context or LEAST_CONTEXT):
        return None
    # Weights and cache now compete, so the cache gets half of its usual share.
    context = context or fitting_context(trained, model.per_token, {"": 1}, {"": sum(free) // 2})
    rooms = _rooms(model, free, context)
    layers, n_cpu_moe = _pack(_sizes(model, context, 0), rooms), 0
    if sum(layers) < len(model.layers):
        rooms[0] -= model.borrowed
        for n_cpu_moe in (0, *(n + 1 for n, layer in enumerate(model.layers) if layer.experts)):
            layers = _pack(_sizes(model, context, n_cpu_moe), rooms)
            if sum(layers) == len(model.layers):
                break
    return Placement(context, layers, n_cpu_moe)


def _fits_unaided(model: Footprint, free: Sequence[int], context: int) -> bool:
    """llama.cpp gives each GPU a number of layers in proportion to its free memory."""
    sizes = _sizes(model, context, 0)
    ends = [-(-len(sizes) * memory // sum(free)) for memory in accumulate(free)]
    loads = (sum(sizes[start:end]) for start, end in zip([0, *ends], ends, strict=False))
    return all(load <= room for load, room in zip(loads, _rooms(model, free, context), strict=True))


def _sizes(model: Footprint, context: int, n_cpu_moe: int) -> list[float]:
    return [
        layer.fixed + layer.per_token * context + layer.experts * (n >= n_cpu_moe)
        for n, layer in enumerate(model.layers)
    ]


def _rooms(model: Footprint, free: Sequence[int], context: int) -> list[int]:
    return [memory - MARGIN - model.scratch - model.scratch_per_token * context for memory in free]


def _pack(sizes: Sequence[float], rooms: Sequence[float]) -> tuple[int, ...]:
    """From the last layer and the last GPU, as many as fit."""
    left, counts = list(sizes), []
    for room in reversed(rooms):
        count = sum(total <= room for total in accumulate(reversed(left)))
        del left[len(left) - count :]
        counts.append(count)
    return tuple(reversed(counts))
