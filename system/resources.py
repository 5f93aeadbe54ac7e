"""The cores and the memory that this process may use."""

import ctypes
import os
import platform
import re
import resource
from contextlib import suppress
from pathlib import Path

import psutil

from . import cgroups
from .programs import output_of

_DEVICES = Path("/sys/devices")
_OPEN_FILES = 10_240  # the most that macOS allows


def usable_cores() -> int:
    """Count the logical cores within this process's affinity and its cgroups' quotas."""
    # A quota rounds down: threads that spin on more than it allows are all paused together.
    return max(int(min([len(_affinity()), *cgroups.cpu_quotas()])), 1)


def decode_threads() -> int:
    """Choose how many threads decode: one for each performance core that we may use.

    Decoding waits on memory, so a core's second thread only slows it. A thread on an efficiency
    core would keep all the others waiting.
    """
    cores = _mac_cores() if platform.system() == "Darwin" else _linux_cores()
    usable = usable_cores()
    return min(usable, cores or psutil.cpu_count(logical=False) or usable)


def _affinity() -> set[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return affinity(0) if affinity else set(range(os.cpu_count() or 1))


def _mac_cores() -> int:
    count = output_of("sysctl", "-n", "hw.perflevel0.physicalcpu").strip()
    return int(count) if count.isdecimal() else 0


def _linux_cores() -> int:
    """Only Intel's hybrid processors have `cpu_core`, which lists the performance cores."""
    allowed = _affinity()
    cpus = allowed & _cpu_list("cpu_core/cpus") or allowed
    siblings = {_cpu_list(f"system/cpu/cpu{n}/topology/thread_siblings_list") for n in cpus}
    return sum(map(bool, siblings))


def _cpu_list(name: str) -> frozenset[int]:
    """Read a list such as 0-3,8."""
    try:
        spans = re.findall(r"(\d+)(?:-(\d+))?", (_DEVICES / name).read_text())
    except OSError:
        return frozenset()
    return frozenset(n for first, last in spans for n in range(int(first), int(last or first) + 1))


def available_memory() -> int:
    """Return the bytes that the machine and our cgroups can still give.

    The page cache counts as available, and so do a mapped model's pages.
    """
    return min([psutil.virtual_memory().available, *cgroups.memory_left()])


def memory_and_swap() -> int:
    """Return the most that the machine could give, if nothing else were running."""
    return psutil.virtual_memory().total + psutil.swap_memory().total


def spare_memory() -> int:
    """Return the bytes available beside our mapped weights, which the system counts as free."""
    return max(available_memory() - getattr(psutil.Process().memory_info(), "shared", 0), 0)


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
