"""Divide a model between the CPU and the GPUs, and choose its context.

The plans form a ladder that does not depend on the machine. Each rung has at least the context and
the GPU weights of the one below. The highest rung that fits is chosen, so more memory never gives
a worse plan. Routed experts leave first: a token reads few of them, so they cost least on the CPU.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ..native.devices import Gpu
from .context_size import roomy_context
from .footprint import Footprint

MARGIN = 768 << 20
"""Left free on each GPU, for what CUDA's libraries and llama.cpp's pool take while they run."""
_MODEST_CONTEXT = 8192  # no layer is left on the CPU to make room for more


class Placement(NamedTuple):
    """A context size, and a division of the weights between the CPU and the GPUs."""

    context: int
    layers: tuple[int, ...]
    """How many layers each GPU gets. They are the model's last ones."""
    n_cpu_moe: int
    """This many layers, from the first, keep their experts on the CPU."""
    needs_flags: bool = True
    """False if it is what llama.cpp does by default."""

    def is_as_good_as(self, other: "Placement") -> bool:
        """True if this plan is not much worse than the other.

        A few more experts on the CPU cost little, unless they are the first.
        """
        keeps_layers = sum(self.layers) >= sum(other.layers)
        keeps_experts = bool(other.n_cpu_moe) or not self.n_cpu_moe
        return self.context >= other.context and keeps_layers and keeps_experts

    @property
    def flags(self) -> str:
        """The same plan on a command line."""
        flags = f"-c {self.context} -ngl {sum(self.layers)}"
        flags += f" --n-cpu-moe {self.n_cpu_moe}" * bool(self.n_cpu_moe)
        return flags + f" --tensor-split {','.join(map(str, self.layers))}" * (len(self.layers) > 1)


class _Rung(NamedTuple):
    """A plan whose layers are not yet divided among the GPUs."""

    context: int
    first_layer: int
    n_cpu_moe: int

    def weights(self, model: Footprint) -> np.ndarray:
        """What each offloaded layer keeps on a GPU."""
        has_experts = np.arange(len(model.dense)) >= self.n_cpu_moe
        return (model.dense + model.experts * has_experts)[self.first_layer :]


def place(
    model: Footprint, contexts: Sequence[int], gpus: Sequence[Gpu], main_memory: int
) -> Placement:
    """Choose the best plan for the free memory.

    `contexts` are the sizes to choose among, ascending.
    """
    free = [min(g.free_memory, main_memory) if g.is_integrated else g.free_memory for g in gpus]
    for rung in _ladder(model, contexts):
        sizes = rung.weights(model) + model.caches(rung.context)[rung.first_layer :]
        rooms = [memory - MARGIN - model.compute(rung.context) for memory in free]
        is_whole = not (rung.first_layer or rung.n_cpu_moe)
        rooms[0] -= 0 if is_whole else model.borrowed
        by_default = _default_split(sizes, rooms, free) if is_whole else None
        if sum(layers := by_default or _pack(sizes, rooms)) == len(sizes):
            limit = _main_memory_limit(model, contexts, rung, gpus, main_memory)
            return Placement(min(rung.context, limit), layers, rung.n_cpu_moe, not by_default)
    raise AssertionError("the lowest rung needs no GPU")


def _ladder(model: Footprint, contexts: Sequence[int]) -> Iterator[_Rung]:
    """From the best plan to the worst: give up experts, then context, then whole layers."""
    expert_steps = [0, *(int(layer) + 1 for layer in model.experts.nonzero()[0])]
    modest = max((size for size in contexts if size <= _MODEST_CONTEXT), default=contexts[0])
    no_experts = expert_steps[-1]
    yield from (_Rung(contexts[-1], 0, step) for step in expert_steps[:-1])
    yield from (_Rung(size, 0, no_experts) for size in reversed(contexts) if size > modest)
    yield from (_Rung(modest, first, no_experts) for first in range(len(model.dense) + 1))


def _main_memory_limit(
    model: Footprint, contexts: Sequence[int], rung: _Rung, gpus: Sequence[Gpu], main_memory: int
) -> int:
    """The longest context whose part in main memory fits there."""
    left = main_memory - model.dry_run.weights
    if any(gpu.is_integrated for gpu in gpus):  # its weights and cache are in main memory too
        return roomy_context(model, contexts, left)
    return roomy_context(model, contexts, left + rung.weights(model).sum(), slice(rung.first_layer))


def _default_split(
    sizes: np.ndarray, rooms: Sequence[float], free: Sequence[int]
) -> tuple[int, ...] | None:
    """llama.cpp gives each GPU layers in proportion to its free memory. None if that overfills."""
    ends = [-(-len(sizes) * memory // (sum(free) or 1)) for memory in accumulate(free, initial=0)]
    parts = [sizes[start:end] for start, end in pairwise(ends)]
    fits = all(part.sum() <= room for part, room in zip(parts, rooms, strict=True))
    return tuple(map(len, parts)) if fits else None


def _pack(sizes: np.ndarray, rooms: Sequence[float]) -> tuple[int, ...]:
    """How many layers each GPU can take, filling from the last layer and the last GPU."""
    left, counts = sizes[::-1], []
    for room in reversed(rooms):
        counts.append(int(np.count_nonzero(left.cumsum() <= room)))
        left = left[counts[-1] :]
    return tuple(reversed(counts))
