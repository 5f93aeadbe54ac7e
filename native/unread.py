"""A buffer type whose weights llama.cpp neither allocates nor reads."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    addressof,
    c_int,
    c_size_t,
    c_void_p,
    create_string_buffer,
)
from typing import Any

from .graph import GgmlTensor
from .libllama import backend, ggml

_ALLOCATE = CFUNCTYPE(c_void_p, c_void_p, POINTER(c_void_p), c_int)
_GET_NAME = CFUNCTYPE(c_void_p, c_void_p)
_NAME = create_string_buffer(b"CPU_Unread")  # llama.cpp tells buffer types apart by name
_SHARED_BYTES = 64  # every weight points at these


class _BufferType(Structure):
    """ggml_backend_buffer_type."""

    _fields_ = (
        ("name", _GET_NAME),
        ("allocate_bytes", c_void_p),
        ("allocate_tensors", _ALLOCATE),
        ("later_functions", c_void_p * 5),
        ("device", c_void_p),
        ("context", c_void_p),
    )


class UnreadWeights:
    """Takes the weights whose buffer type is overridden to `buffer_type`, in one load.

    Mapping the file would not do, because llama.cpp reads all that it maps.
    """

    def __init__(self) -> None:
        backend()
        self._usual = ggml("ggml_backend_cpu_buffer_type", c_void_p)()
        self._type = _BufferType.from_buffer_copy(_BufferType.from_address(self._usual))
        self._type.name = _GET_NAME(lambda _: addressof(_NAME))
        self._type.allocate_tensors = _ALLOCATE(self._allocate)
        self.buffer_type = addressof(self._type)
        self.addresses: dict[str, int] = {}
        """Of each weight's ggml tensor, by its name."""

    def restore_names(self) -> None:
        """Call this once the model has loaded."""
        for name, address in self.addresses.items():
            GgmlTensor.from_address(address).name = name.encode()

    def _allocate(self, _kind: int, tensors: Any, count: int) -> int:
        new_buffer = ggml("ggml_backend_buft_alloc_buffer", c_void_p, c_void_p, c_size_t)
        buffer = new_buffer(self._usual, _SHARED_BYTES)
        start = ggml("ggml_backend_buffer_get_base", c_void_p, c_void_p)(buffer)
        for address in tensors[:count]:
            tensor = GgmlTensor.from_address(address)
            self.addresses[tensor.name.decode()] = address
            # The loader skips a tensor whose name the file does not have.
            tensor.buffer, tensor.data, tensor.name = buffer, start, b""
        return buffer
