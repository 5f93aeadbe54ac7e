"""The backends and GPUs that llama.cpp can use on this machine."""

import platform
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass

from .libllama import backend, ggml

_DISCRETE, _INTEGRATED = 1, 2  # ggml_backend_dev_type


@dataclass(frozen=True)
class Gpu:
    """A GPU as llama.cpp sees it, with its memory in bytes."""

    name: str
    description: str
    free_memory: int
    total_memory: int
    is_integrated: bool = False
    """True if its memory is the machine's main memory."""
    is_remote: bool = False
    """True for a worker's device, which may be that machine's CPU."""

    @property
    def reports_memory(self) -> bool:
        """False if its backend cannot tell. CUDA can, and reports 0 of 0 bytes only when full."""
        return bool(self.total_memory) or self.name.startswith(("CUDA", "ROCm"))


@dataclass(frozen=True)
class Backend:
    """A backend in this build of llama.cpp, such as CPU or CUDA, and its build features."""

    name: str
    features: dict[str, str]

    @property
    def capabilities(self) -> list[int]:
        """The compute capabilities that CUDA's kernels were compiled for: 86 for 8.6."""
        listed = self.features.get("ARCHS", "").split(",")
        return sorted({int(each) // 10 for each in listed if each.isdecimal()})


def backends() -> list[Backend]:
    """List the backends in this build of llama.cpp."""
    backend()
    found = []
    for index in range(ggml("ggml_backend_reg_count", c_size_t)()):
        registry = ggml("ggml_backend_reg_get", c_void_p, c_size_t)(index)
        name = ggml("ggml_backend_reg_name", c_char_p, c_void_p)(registry)
        found.append(Backend(name.decode(), dict(_features(registry))))
    return found


def gpus() -> list[Gpu]:
    """Return the GPUs that llama.cpp uses, in its order. Integrated ones are a last resort."""
    return list(map(described, gpu_devices()))


def gpu_devices() -> list[int]:
    """Return ggml's device for each of `gpus`."""
    discrete, integrated = (
        [device for device in _devices() if _kind(device) == wanted]
        for wanted in (_DISCRETE, _INTEGRATED)
    )
    return discrete or integrated


def buffer_type(device: int) -> int:
    """Return the type of buffer in which a device keeps weights."""
    return ggml("ggml_backend_dev_buffer_type", c_void_p, c_void_p)(device)


def buffer_types() -> dict[str, int]:
    """Return each device's buffer type, by the name that -ot uses."""
    kinds = map(buffer_type, _devices())
    name = ggml("ggml_backend_buft_name", c_char_p, c_void_p)
    return {name(kind).decode(): kind for kind in kinds if kind}


def _devices() -> list[int]:
    backend()
    count = ggml("ggml_backend_dev_count", c_size_t)()
    return list(map(ggml("ggml_backend_dev_get", c_void_p, c_size_t), range(count)))


def _kind(device: int) -> int:
    return ggml("ggml_backend_dev_type", c_int, c_void_p)(device)


def described(device: int) -> Gpu:
    """Return the name and the memory of one of ggml's devices."""
    free, total = c_size_t(), c_size_t()
    memory = ggml("ggml_backend_dev_memory", None, c_void_p, *[POINTER(c_size_t)] * 2)
    memory(device, byref(free), byref(total))
    name = ggml("ggml_backend_dev_name", c_char_p, c_void_p)(device)
    description = ggml("ggml_backend_dev_description", c_char_p, c_void_p)(device)
    is_apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    is_integrated = _kind(device) == _INTEGRATED or is_apple  # Metal calls its GPU a discrete one
    return Gpu(
        name.decode(), description.decode(errors="replace"), free.value, total.value, is_integrated
    )


def _features(registry: int) -> Iterator[tuple[str, str]]:
    find = ggml("ggml_backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)
    if address := find(registry, b"ggml_backend_get_features"):
        texts, at = CFUNCTYPE(POINTER(c_char_p), c_void_p)(address)(registry), 0
        while texts[at]:  # a name and a value each, up to a null
            yield texts[at].decode(), texts[at + 1].decode()
            at += 2
