"""Estimate how fast a placed model decodes, from the bytes that a token reads in each place."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from gguf import GGMLQuantizationType

from ..native.bandwidth import read_rates
from ..report import Reporter
from ..storage.disk.bandwidth import disk_bandwidth
from ..system.resources import decode_threads
from .capacity import Capacity
from .placement import Placement
from .profile import Profile

Rates = Mapping[int, float]
"""Bytes of weights a second, by tensor type. A type that is missing has the mean of the others."""

_REFERENCE = GGMLQuantizationType.Q8_0  # every device has it, and memory is what limits it
_BUSY = 20  # percent of all cores
_RARE = 0.05  # a type with a smaller share of a token's bytes is not worth measuring
# What a layer's small operations take, in seconds: on a GPU, mostly the launching of kernels.
_CPU_LAYER, _GPU_LAYER, _CHANGE_OF_DEVICE = 1e-4, 1e-4, 1e-4
_BESIDE_THE_DISK = 0.8  # the share of the time in memory that reading from the disk does not hide
_SAMPLE_FOR_A_THREAD, _LEAST_SAMPLE, _MOST_SAMPLE = 32 << 20, 256 << 20, 1 << 30


class Bandwidths(NamedTuple):
    """How fast weights are read in each place."""

    cpu: Rates
    gpus: Sequence[Rates]
    disk: float | None
    """None if no plan needed it, or it could not be measured."""


def typical_bandwidths(machine: Capacity) -> Bandwidths:
    """Return those of a usual computer: two channels of memory, a gaming GPU and an NVMe disk."""
    gpus: list[Rates] = [
        {_REFERENCE: 200e9 if gpu.is_integrated else 500e9} for gpu in machine.gpus
    ]
    return Bandwidths({_REFERENCE: 50e9}, gpus, 2e9)


def measure_bandwidths(
    machine: Capacity, plans: Iterable[tuple[Profile, Placement]], disk: Path, reporter: Reporter
) -> Bandwidths:
    """Measure what these plans depend on. `disk` is a model's file, or the folder it will go to."""
    plans, threads = list(plans), decode_threads()
    types = {_REFERENCE, *(kind for model, _ in plans for kind in _common_types(model))}
    sample = min(max(threads * _SAMPLE_FOR_A_THREAD, _LEAST_SAMPLE), _MOST_SAMPLE)
    gpus = [
        read_rates(gpu.name, types, min(_MOST_SAMPLE, gpu.free_memory // 3), threads)
        if any(plan.layers[index] for _, plan in plans)
        else {}
        for index, gpu in enumerate(machine.gpus)
    ]
    own = psutil.Process()
    psutil.cpu_percent()  # each of these two covers the time since its last call
    own.cpu_percent()
    cpu = read_rates("CPU", types, sample, threads)
    if psutil.cpu_percent() - own.cpu_percent() / (psutil.cpu_count() or 1) > _BUSY:
        reporter.warning("Other programs are using the processor, so these speeds may be too low.")
    try:
        of_disk = disk_bandwidth(disk) if any(plan.on_disk for _, plan in plans) else None
    except OSError as error:  # the cache may be read-only, or full
        reporter.warning(f"The disk of {disk} cannot be timed: {error.strerror}.")
        of_disk = None
    return Bandwidths(cpu, gpus, of_disk)


def overall_rate(rates: Rates) -> float | None:
    """Return a device's bandwidth as one number, if it was measured."""
    return rates.get(_REFERENCE)


def tokens_per_second(model: Profile, plan: Placement, bandwidths: Bandwidths) -> float:
    """Estimate the speed early in a conversation, with no drafts and with even routing."""
    sizes = model.footprint
    dense, experts = sizes.dense.copy(), sizes.experts * model.experts_used
    dense[-1] -= sizes.dry_run.companions
    counts = [len(dense) - sum(plan.layers), *plan.layers]
    device = np.repeat(np.arange(len(counts)), counts)  # 0 is the CPU
    of_experts = np.where(np.arange(len(dense)) < plan.n_cpu_moe, 0, device)
    seconds = counts[0] * _CPU_LAYER + sum(plan.layers) * _GPU_LAYER
    seconds += np.count_nonzero(experts[of_experts != device]) * _CHANGE_OF_DEVICE
    for index, rates in enumerate([bandwidths.cpu, *bandwidths.gpus]):
        seconds += _seconds(dense[device == index].sum(), model.dense_types, rates)
        seconds += _seconds(experts[of_experts == index].sum(), model.expert_types, rates)
    if plan.on_disk and bandwidths.disk:
        missed = plan.on_disk * model.experts_used
        seconds = seconds * _BESIDE_THE_DISK + missed / bandwidths.disk
    return float(1 / seconds)


def _seconds(size: float, mix: Mapping[int, float], rates: Rates) -> float:
    """The time to read so many bytes, of types in the same proportions as `mix`."""
    if not size:
        return 0
    usual = sum(rates.values()) / len(rates)
    return size * sum(n / rates.get(kind, usual) for kind, n in mix.items()) / sum(mix.values())


def _common_types(model: Profile) -> list[int]:
    read = Counter(model.dense_types)
    read.update({kind: int(n * model.experts_used) for kind, n in model.expert_types.items()})
    return [kind for kind, size in read.items() if size >= _RARE * read.total()]
