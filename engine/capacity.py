"""How large a model this machine has room for now, judged before its file is at hand."""

from typing import NamedTuple

from ..native import devices
from ..system.resources import spare_memory

_LEAST_WORKING_MEMORY = 500_000_000


class Capacity(NamedTuple):
    """Free memory in bytes."""

    gpu: int
    main: int


def capacity(gpu_layers: int | None = None) -> Capacity:
    """Measure the free memory of the discrete GPUs, and of the machine."""
    gpus = [] if gpu_layers == 0 else devices.gpus()
    return Capacity(sum(gpu.free_memory for gpu in gpus if not gpu.is_integrated), spare_memory())


def memory_needed(weights: int) -> int:
    """Estimate what weights of this size take with a useful context."""
    return weights + max(weights // 5, _LEAST_WORKING_MEMORY)
