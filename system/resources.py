"""The cores and the memory that this process may use."""

import ctypes
import math
import os
import platform
import resource
from contextlib import suppress
from pathlib import Path

import psutil

from .programs import output_of

_CGROUP = Path("/sys/fs/cgroup")
_OPEN_FILES = 10_240  # the most that macOS allows


def usable_cores() -> int:
    """Count the logical cores within this process's affinity and its container's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    quota = _container_limit("cpu.max")
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


def decode_threads() -> int:
    """Choose how many threads decode.

    Decoding waits on memory, so a core's second thread only slows it.
    """
    cores = _performance_cores() or psutil.cpu_count(logical=False)
    return min(usable_cores(), cores or usable_cores())


def _performance_cores() -> int | None:
    """On a Mac, a thread on an efficiency core would keep all the others waiting."""
    if platform.system() != "Darwin":
        return None
    count = output_of("sysctl", "-n", "hw.perflevel0.physicalcpu").strip()
    return int(count) if count.isdecimal() else None


def available_memory() -> int:
    """Return the bytes of memory that are available, within the container's limit."""
    return min([psutil.virtual_memory().available, *_container_limit("memory.max")])


def spare_memory() -> int:
    """Return the bytes available beside our mapped weights, which the system counts as free."""
    own = psutil.Process().memory_info()
    unmapped = psutil.virtual_memory().available - getattr(own, "shared", 0)
    return max(min([unmapped, *(limit - own.rss for limit in _container_limit("memory.max"))]), 0)


def resident_memory() -> int:
    """Return the bytes of this process that are in memory."""
    return psutil.Process().memory_info().rss


def allow_many_open_files() -> None:
    """Raise the limit on open files from the usual 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def return_freed_memory() -> None:
    """Hand freed memory back to the system. glibc would otherwise keep it for this process."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _container_limit(name: str) -> list[int]:
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):  # no cgroup, or "max"
        return []
