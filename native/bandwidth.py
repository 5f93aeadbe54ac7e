"""Measure how fast a device reads weights of each type, with ggml's own kernels."""

import time
from collections.abc import Collection
from contextlib import ExitStack
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_void_p
from typing import Any

from gguf import GGMLQuantizationType

from .compute import ContextParameters
from .graph import NOT_FOR_MATRICES
from .libllama import CapturedLog, OutOfMemoryError, backend, ggml

_WIDTH = 4096
_GRAPH_BYTES = 4 << 20  # the descriptions of its tensors, and not their data
_ROUNDS = 5


def read_rates(device: str, types: Collection[int], size: int, threads: int) -> dict[int, float]:
    """Return the bytes of weights a second that a device multiplies with one token, by type.

    The weights fill `size` bytes, which must be more than its caches hold. A type that the device
    cannot multiply is left out.
    """
    backend()
    name_of = ggml("ggml_type_name", c_char_p, c_int)
    usable = [kind for kind in types if name_of(kind).decode() not in NOT_FOR_MATRICES]
    with CapturedLog(), ExitStack() as stack:
        timer = _MatmulTimer(device, size, threads, stack)
        return {kind: rate for kind in usable if (rate := timer.rate(kind))}


class _MatmulTimer:
    """A device's backend, which computes the products of blank matrices and a vector."""

    def __init__(self, device: str, size: int, threads: int, stack: ExitStack) -> None:
        self._name, self._size = device, size
        self._device = ggml("ggml_backend_dev_by_name", c_void_p, c_char_p)(device.encode())
        self._backend = self._required(_call("ggml_backend_dev_init", self._device, None))
        stack.callback(_call, "ggml_backend_free", self._backend)
        if device == "CPU":
            ggml("ggml_backend_cpu_set_n_threads", None, c_void_p, c_int)(self._backend, threads)
        allocate = ggml("ggml_backend_alloc_buffer", c_void_p, c_void_p, c_size_t)
        self._weights = self._cleared(allocate(self._backend, size), stack)

    def rate(self, kind: int) -> float | None:
        with ExitStack() as stack:
            parameters = ContextParameters(_GRAPH_BYTES, None, True)
            context = ggml("ggml_init", c_void_p, ContextParameters)(parameters)
            stack.callback(_call, "ggml_free", context)
            graph = _call("ggml_new_graph", context)
            if not (size := self._add_products(context, graph, kind)):
                return None
            self._cleared(_call("ggml_backend_alloc_ctx_tensors", context, self._backend), stack)
            times = []
            for _ in range(_ROUNDS):
                start = time.perf_counter()
                _call("ggml_backend_graph_compute", self._backend, graph)
                times.append(time.perf_counter() - start)
            return size / min(times)  # whatever else runs can only add time

    def _add_products(self, context: int, graph: int, kind: int) -> int:
        """Lay as many matrices as fit over the buffer, and return their bytes."""
        new = ggml("ggml_new_tensor_2d", c_void_p, c_void_p, c_int, c_int64, c_int64)
        supports = ggml("ggml_backend_dev_supports_op", c_bool, c_void_p, c_void_p)
        vector = new(context, GGMLQuantizationType.F32, _WIDTH, 1)
        base, used = _call("ggml_backend_buffer_get_base", self._weights), 0
        size = _WIDTH * ggml("ggml_row_size", c_size_t, c_int, c_int64)(kind, _WIDTH)
        while used + size <= self._size:
            matrix = new(context, kind, _WIDTH, _WIDTH)
            _call("ggml_backend_tensor_alloc", self._weights, matrix, base + used)
            if not supports(
                self._device, product := _call("ggml_mul_mat", context, matrix, vector)
            ):
                return 0
            _call("ggml_build_forward_expand", graph, product)
            used += size
        return used

    def _cleared(self, buffer: int | None, stack: ExitStack) -> int:
        """Write to a new buffer, since all untouched pages are one page, which the caches hold."""
        stack.callback(_call, "ggml_backend_buffer_free", buffer := self._required(buffer))
        ggml("ggml_backend_buffer_clear", None, c_void_p, c_uint8)(buffer, 0)
        return buffer

    def _required(self, address: int | None) -> int:
        if not address:
            raise OutOfMemoryError(f"{self._name} has no room to measure its speed.", "Free some.")
        return address


def _call(name: str, *addresses: int | None) -> Any:
    """Call a function of ggml that takes only pointers, and returns a pointer if anything."""
    return ggml(name, c_void_p, *[c_void_p] * len(addresses))(*addresses)
