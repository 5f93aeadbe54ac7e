"""Divide a model between this machine and its workers.

A worker gets whole layers, since experts that stayed here would cost a round trip in each layer.
In order, the layers are on this machine's CPU, on the workers, and on this machine's GPUs.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..native.devices import Gpu
from ..options.hardware import DEFAULT_HARDWARE, EXPERTS, Hardware
from .context_size import roomy_context
from .footprint import Footprint
from .placement import MARGIN, default_split, modest_context, overlapping_masks, pack


class RemotePlacement(NamedTuple):
    """A context size, and a division of the weights among the CPU, the workers and the GPUs."""

    context: int
    layers: tuple[int, ...]
    """How many layers each device gets. They are the model's last ones."""
    cpu_experts: range
    """These layers are on this machine's GPUs, and keep their experts on its CPU."""
    ubatch_size: int

    def applied_to(self, hardware: Hardware) -> Hardware:
        """Say the same in llama.cpp's flags. --n-cpu-moe would take a worker's experts too."""
        numbers = "|".join(map(str, self.cpu_experts))
        return replace(
            hardware,
            tensor_split=self.layers if any(self.layers) else (),
            override_tensors=[rf"^blk\.({numbers}){EXPERTS}=CPU"] if numbers else [],
            ubatch_size=self.ubatch_size,
        )


def place_with_workers(
    model: Footprint,
    contexts: Sequence[int],
    gpus: Sequence[Gpu],
    main_memory: int,
    hardware: Hardware = DEFAULT_HARDWARE,
) -> RemotePlacement:
    """Choose the longest context at which this machine has room for what the workers cannot hold.

    `gpus` has the workers' devices first. `contexts` are the sizes to choose among, ascending.
    """
    free = [min(g.free_memory, main_memory) if g.is_integrated else g.free_memory for g in gpus]
    remote = sum(gpu.is_remote for gpu in gpus)

    def divided(context: int) -> RemotePlacement:
        whole = _whole(model, context, free, hardware)
        return whole or _filled(model, context, free[:remote], free[remote:], hardware)

    def overflows(context: int) -> bool:
        placement = divided(context)
        first = len(model.dense) - sum(placement.layers)
        weights = (model.dense + model.experts)[first:]
        if any(gpu.is_integrated for gpu in gpus):  # its part is in main memory too
            theirs = sum(placement.layers[:remote])
            away, cached = weights[:theirs].sum(), len(model.dense) - theirs
        else:
            away, cached = weights.sum() - model.experts[placement.cpu_experts].sum(), first
        left = main_memory - model.dry_run.weights + away
        return left < 0 or roomy_context(model, contexts, left, slice(cached)) < context

    longer = [size for size in contexts if size > modest_context(contexts)]
    fitting = longer[: bisect_left(longer, True, key=overflows)]
    return divided(fitting[-1] if fitting else modest_context(contexts))


def _whole(
    model: Footprint, context: int, free: Sequence[int], hardware: Hardware
) -> RemotePlacement | None:
    """Share all the layers by free memory, or as near to that as fits. None if they do not."""
    masks = overlapping_masks(model, context, hardware) * (len(free) > 1)
    rooms = [memory - MARGIN - model.compute(context) - masks for memory in free]
    sizes = model.dense + model.experts + model.caches(context)
    layers = default_split(sizes, rooms, free) or pack(sizes, rooms)
    fits = sum(layers) == len(sizes)
    return RemotePlacement(context, layers, range(0), model.ubatch_size) if fits else None


def _filled(
    model: Footprint, context: int, remote: Sequence[int], local: Sequence[int], hardware: Hardware
) -> RemotePlacement:
    """Fill each device. Leave the fewest whole layers on the CPU, and then the fewest experts."""
    if local and model.experts.any():  # a GPU copies the CPU's experts for each batch
        model = model.with_ubatch(next(iter(hardware.ubatch_choices(context)), model.ubatch_size))
    taken = MARGIN + model.compute(context)
    theirs = [memory - taken for memory in remote]
    ours = [memory - taken - model.borrowed * (n == 0) for n, memory in enumerate(local)]
    without_experts, count = model.dense + model.caches(context), len(model.dense)
    sizes = without_experts + model.experts
    for first in range(count + 1):
        on_workers = pack(sizes[first:][::-1], theirs[::-1])[::-1]  # from the first layer on
        start = first + sum(on_workers)
        if start + sum(pack(without_experts[start:], ours)) < count:
            continue
        for stop in range(start, count + 1):
            on_gpus = pack(np.concatenate([without_experts[start:stop], sizes[stop:]]), ours)
            if start + sum(on_gpus) == count:
                layers = (*on_workers, *on_gpus)
                return RemotePlacement(context, layers, range(start, stop), model.ubatch_size)
    raise AssertionError("with every layer on the CPU, no device needs room")
