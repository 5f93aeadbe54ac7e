"""Divide a model between the GPUs, the memory and the disk, and choose its context and its batch.

The plans form a ladder that does not depend on the machine. Each rung has at least the context and
the GPU weights of the one below. The highest rung that fits is chosen, so more memory never gives
a worse plan. Routed experts leave first: a token reads few of them, so they cost least on the CPU.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ..native.context import OVERLAPPING_BATCHES
from ..native.devices import Gpu
from ..options.hardware import BATCH_SIZE, DEFAULT_HARDWARE, Hardware
from .footprint import Footprint
from .main_memory import HostShare, plan_main_memory

MARGIN = 768 << 20
"""Left free on each GPU, for what CUDA's libraries and llama.cpp's pool take while they run."""
_MODEST_CONTEXT = 8192  # no layer is left on the CPU to make room for more


class Placement(NamedTuple):
    """A context size, and a division of the weights between the GPUs, the memory and the disk."""

    context: int
    layers: tuple[int, ...]
    """How many layers each GPU gets. They are the model's last ones."""
    n_cpu_moe: int
    """This many layers, from the first, keep their experts on the CPU."""
    needs_flags: bool = True
    """False if it is what llama.cpp does by default."""
    ubatch_size: int = BATCH_SIZE
    on_gpu: int = 0
    """In bytes of weights, as are the next two."""
    in_memory: int = 0
    on_disk: int = 0
    caches_experts: bool = False
    """True if what is on the disk is experts, which we read as they are chosen."""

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
        flags += f" -ub {self.ubatch_size}" * (self.ubatch_size != BATCH_SIZE)
        return flags + f" --tensor-split {','.join(map(str, self.layers))}" * (len(self.layers) > 1)


class _Rung(NamedTuple):
    """A plan whose layers are not yet divided among the GPUs."""

    context: int
    first_layer: int
    n_cpu_moe: int
    model: Footprint
    """At this plan's -ub."""

    @property
    def is_whole(self) -> bool:
        return not (self.first_layer or self.n_cpu_moe)

    @property
    def cpu_experts(self) -> np.ndarray:
        leaves = np.arange(len(self.model.dense)) < max(self.n_cpu_moe, self.first_layer)
        return self.model.experts * leaves

    @property
    def weights(self) -> np.ndarray:
        """What each offloaded layer keeps on a GPU."""
        return (self.model.dense + self.model.experts - self.cpu_experts)[self.first_layer :]


def place(
    model: Footprint,
    contexts: Sequence[int],
    gpus: Sequence[Gpu],
    main_memory: int,
    hardware: Hardware = DEFAULT_HARDWARE,
) -> Placement:
    """Choose the best plan for the free memory. There may be no GPU.

    `contexts` are the sizes to choose among, ascending.
    """
    is_shared = any(gpu.is_integrated for gpu in gpus)
    rung, layers, needs_flags = _highest_rung(model, contexts, gpus, main_memory, hardware)
    on_gpu, weights = int(rung.weights.sum()), model.dry_run.weights
    if is_shared and on_gpu:  # its weights and its cache are in main memory too
        share = HostShare(weights, rung.cpu_experts, slice(None))
    else:
        share = HostShare(weights - on_gpu, rung.cpu_experts, slice(rung.first_layer))
    allowed = [size for size in contexts if size <= rung.context]
    plan = plan_main_memory(rung.model, share, allowed, main_memory, hardware)
    in_memory = max(weights - on_gpu - plan.on_disk, 0)
    return Placement(
        layers=layers,
        n_cpu_moe=rung.n_cpu_moe,
        needs_flags=needs_flags,
        on_gpu=on_gpu,
        in_memory=in_memory,
        **plan._asdict(),
    )


def _highest_rung(
    model: Footprint,
    contexts: Sequence[int],
    gpus: Sequence[Gpu],
    main_memory: int,
    hardware: Hardware,
) -> tuple[_Rung, tuple[int, ...], bool]:
    """Return the best rung that fits, each GPU's layers, and whether that takes flags."""
    free = [min(g.free_memory, main_memory) if g.is_integrated else g.free_memory for g in gpus]
    # Experts that an integrated GPU gives to the CPU free nothing, until they stay on the disk.
    overflows = model.dry_run.weights + model.working_memory(contexts[0]) > main_memory
    must_leave = model.experts.sum() * (overflows and any(gpu.is_integrated for gpu in gpus))
    for rung in _ladder(model, contexts, hardware) if gpus else ():
        if rung.cpu_experts.sum() < must_leave:
            continue
        sizes = rung.weights + model.caches(rung.context)[rung.first_layer :]
        rooms = _rooms(rung, free, hardware)
        by_default = default_split(sizes, rooms, free) if rung.is_whole and all(free) else None
        if sum(layers := by_default or pack(sizes, rooms)) == len(sizes):
            return rung, layers, not by_default
    context = modest_context(contexts) if gpus else contexts[-1]
    return _Rung(context, len(model.dense), 0, model), (0,) * len(gpus), bool(gpus)


def _ladder(model: Footprint, contexts: Sequence[int], hardware: Hardware) -> Iterator[_Rung]:
    """From the best plan to the worst: give up experts, then context, then whole layers.

    A GPU copies the CPU's experts for each batch of a prompt, so once any leave, batches grow.
    """
    steps = [int(layer) + 1 for layer in model.experts.nonzero()[0]]
    larger = [model.with_ubatch(size) for size in hardware.ubatch_choices(contexts[-1]) if steps]
    large, largest = (larger[0], larger[-1]) if larger else (model, model)
    yield _Rung(contexts[-1], 0, 0, model)
    for count, step in enumerate(steps, 1):
        yield _Rung(contexts[-1], 0, step, largest if count > len(steps) / 4 else large)
    modest, no_experts = modest_context(contexts), max(steps, default=0)
    yield from (_Rung(size, 0, no_experts, large) for size in reversed(contexts) if size > modest)
    yield from (_Rung(modest, first, no_experts, large) for first in range(len(model.dense)))


def modest_context(contexts: Sequence[int]) -> int:
    """Return the size at which a plan stops giving up context."""
    return max((size for size in contexts if size <= _MODEST_CONTEXT), default=contexts[0])


def _rooms(rung: _Rung, free: Sequence[int], hardware: Hardware) -> list[float]:
    """What each GPU has left for layers."""
    taken = MARGIN + rung.model.compute(rung.context)
    if rung.is_whole and len(free) > 1:
        taken += overlapping_masks(rung.model, rung.context, hardware)
    if rung.n_cpu_moe:
        taken += (hardware.moe_cache_mib << 20) / len(free)
    rooms = [memory - taken for memory in free]
    rooms[0] -= 0 if rung.is_whole else rung.model.borrowed
    return rooms


def overlapping_masks(model: Footprint, context: int, hardware: Hardware) -> int:
    """Return what each of several GPUs needs to overlap batches: more attention masks."""
    mask = context * model.ubatch_size * (4 if hardware.flash_attention is False else 2)
    return (OVERLAPPING_BATCHES - 1) * mask


def default_split(
    sizes: np.ndarray, rooms: Sequence[float], free: Sequence[int]
) -> tuple[int, ...] | None:
    """llama.cpp gives each GPU layers in proportion to its free memory. None if that overfills."""
    ends = [-(-len(sizes) * memory // (sum(free) or 1)) for memory in accumulate(free, initial=0)]
    parts = [sizes[start:end] for start, end in pairwise(ends)]
    fits = all(part.sum() <= room for part, room in zip(parts, rooms, strict=True))
    return tuple(map(len, parts)) if fits else None


def pack(sizes: np.ndarray, rooms: Sequence[float]) -> tuple[int, ...]:
    """How many layers each GPU can take, filling from the last layer and the last GPU."""
    left, counts = sizes[::-1], []
    for room in reversed(rooms):
        counts.append(int(np.count_nonzero(left.cumsum() <= room)))
        left = left[counts[-1] :]
    return tuple(reversed(counts))
