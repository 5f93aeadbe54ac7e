"""Plan the main memory: the context that it has room for, and the weights that stay on the disk."""

import sys
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..native.devices import Gpu
from ..options.hardware import Hardware
from ..system.resources import available_memory
from .context_size import LEAST_CONTEXT, STEP, roomy_context
from .footprint import Footprint

_LEAST_MARGIN, _MOST_MARGIN = 256 << 20, 4 << 30


class HostShare(NamedTuple):
    """The part of a model that no GPU's own memory holds."""

    weights: float
    experts: np.ndarray
    """Of those weights, each layer's routed experts, which may stay on the disk."""
    layers: slice
    """The layers whose cache is in main memory."""


class MemoryPlan(NamedTuple):
    """What the main memory allows."""

    context: int
    ubatch_size: int
    on_disk: int = 0
    """The bytes of weights that are not in memory at any one time."""
    caches_experts: bool = False
    """True if we read the experts as they are chosen. If not, llama.cpp maps the whole file."""


def free_main_memory(gpus: Sequence[Gpu]) -> int:
    """Return the main memory that a model may take.

    macOS reports little as available, and makes room for as much as Metal may use.
    """
    of_metal = [gpu.free_memory for gpu in gpus if gpu.is_integrated and sys.platform == "darwin"]
    return max([available_memory(), *of_metal])


def cache_budget(held: int) -> int:
    """Return the bytes that a cache of experts may hold now, from those that it holds."""
    return _cache_room(held + available_memory())


def _cache_room(free: float) -> int:
    """A little is left for other programs, which can then grow while the cache shrinks."""
    return int(max(free - min(max(free / 16, _LEAST_MARGIN), _MOST_MARGIN), 0))


def plan_main_memory(
    model: Footprint, share: HostShare, contexts: Sequence[int], memory: int, hardware: Hardware
) -> MemoryPlan:
    """Choose among the contexts, which ascend, and say what does not fit."""
    least = model.working_memory(contexts[0], share.layers)
    if share.weights + least <= memory:
        context = roomy_context(model, contexts, memory - share.weights, share.layers)
        return MemoryPlan(context, model.ubatch_size)
    left = memory - _resident(share, hardware)
    if least > left or not (share.experts.any() and hardware.may_leave_on_disk):
        overflow = min(share.weights + least - memory, share.weights)
        return MemoryPlan(contexts[0], model.ubatch_size, int(overflow))
    # The context and the batch take room from the experts, so they get a quarter and an eighth.
    context = roomy_context(model, contexts, left / 2, share.layers)
    if share.layers.stop == len(model.dense):  # or a GPU's memory has decided
        usual = model.compute(context)
        choices = map(model.with_ubatch, hardware.ubatch_choices(context))
        model = [model, *(m for m in choices if m.compute(context) - usual <= left / 8)][-1]
    cached = _cache_room(left + share.experts.max() - model.working_memory(context, share.layers))
    return MemoryPlan(context, model.ubatch_size, int(share.experts.sum() - cached), True)


def largest_context(
    model: Footprint, share: HostShare, most: int, memory: int, hardware: Hardware
) -> int:
    """Return the longest context, up to `most`, that the memory holds beside the weights.

    If they leave no room even for a short one, only those that must be in memory count.
    """
    sizes = [*range(STEP, most, STEP), most]
    least = model.working_memory(min(LEAST_CONTEXT, most), share.layers)
    rooms = (memory - weights for weights in (share.weights, _resident(share, hardware)))
    room = next((each for each in rooms if each >= least), memory)
    count = bisect_left(sizes, True, key=lambda n: model.working_memory(n, share.layers) > room)
    return sizes[count - 1] if count else 0


def _resident(share: HostShare, hardware: Hardware) -> float:
    """The dense weights, and one layer's experts for a large batch."""
    may_leave = share.experts.sum() - share.experts.max()
    return share.weights - may_leave * hardware.may_leave_on_disk
