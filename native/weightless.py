"""Load a model whose weights take no memory and are never read. It can build graphs, no more."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from ctypes import CFUNCTYPE, POINTER, Structure, addressof, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from ..options.hardware import Hardware
from .graph import GgmlTensor
from .libllama import backend, ggml
from .model import Model

_ALLOCATE = CFUNCTYPE(c_void_p, c_void_p, POINTER(c_void_p), c_int)
_SHARED_BYTES = 64  # every weight points at these


class _BufferType(Structure):
    """ggml_backend_buffer_type."""

    _fields_ = (
        ("earlier_functions", c_void_p * 2),
        ("allocate_tensors", _ALLOCATE),
        ("later_functions", c_void_p * 5),
        ("device", c_void_p),
        ("context", c_void_p),
    )


@contextmanager
def weightless_model(path: Path, batch_size: int) -> Iterator[tuple[Model, dict[int, str]]]:
    """Yield the model, and the name of the weight at each tensor's address.

    Mapping the file would not do, because llama.cpp reads all that it maps.
    """
    backend()
    usual, names = ggml("ggml_backend_cpu_buffer_type", c_void_p)(), dict[int, str]()

    def allocate(_kind: int, tensors: Any, count: int) -> int:
        new_buffer = ggml("ggml_backend_buft_alloc_buffer", c_void_p, c_void_p, c_size_t)
        buffer = new_buffer(usual, _SHARED_BYTES)
        start = ggml("ggml_backend_buffer_get_base", c_void_p, c_void_p)(buffer)
        for address in tensors[:count]:
            tensor = GgmlTensor.from_address(address)
            names[address] = tensor.name.decode()
            # The loader skips a tensor whose name the file does not have.
            tensor.buffer, tensor.data, tensor.name = buffer, start, b""
        return buffer

    weightless = _BufferType.from_buffer_copy(_BufferType.from_address(usual))
    weightless.allocate_tensors = _ALLOCATE(allocate)
    hardware = Hardware(mmap=False, repack=False, ubatch_size=batch_size)
    model = Model(path, gpu_layers=0, hardware=hardware, buffer_type=addressof(weightless))
    with closing(model):
        for address, name in names.items():
            GgmlTensor.from_address(address).name = name.encode()
        yield model, names
