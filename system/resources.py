"""The cores and the memory that this process may use."""

import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Logical cores, within this process's affinity and its container's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    quota = _container_limit("cpu.max")
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


def decode_threads() -> int:
    """Decoding waits on memory, so a core's second thread only slows it."""
    return min(usable_cores(), psutil.cpu_count(logical=False) or usable_cores())


def available_memory() -> int:
    return min([psutil.virtual_memory().available, *_container_limit("memory.max")])


def _container_limit(name: str) -> list[int]:
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):  # no cgroup, or "max"
        return []
