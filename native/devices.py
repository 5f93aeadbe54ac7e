"""The cores, memory and GPUs that llama.cpp can use here."""

import math
import os
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path

import psutil

from .library import backend, ggml

_GPU_TYPES = (1, 2)  # ggml_backend_dev_type: discrete and integrated
_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Gpu:
    name: str
    description: str
    free_memory: int


def gpus() -> list[Gpu]:
    backend()
    found = []
    for index in range(ggml("ggml_backend_dev_count", c_size_t)()):
        device = ggml("ggml_backend_dev_get", c_void_p, c_size_t)(index)
        if ggml("ggml_backend_dev_type", c_int, c_void_p)(device) not in _GPU_TYPES:
            continue
        free, total = c_size_t(), c_size_t()
        memory = ggml("ggml_backend_dev_memory", None, c_void_p, *[POINTER(c_size_t)] * 2)
        memory(device, byref(free), byref(total))
        name = ggml("ggml_backend_dev_name", c_char_p, c_void_p)(device)
        description = ggml("ggml_backend_dev_description", c_char_p, c_void_p)(device)
        found.append(Gpu(name.decode(), description.decode(errors="replace"), free.value))
    return found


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
