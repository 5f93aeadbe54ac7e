"""Compute on our own arrays with ggml's CPU kernels, on the calling thread."""

from ctypes import Structure, addressof, c_bool, c_int, c_size_t, c_void_p
from functools import cache

import numpy as np
from gguf import GGMLQuantizationType

from ..report import LlamaError
from .devices import backends
from .graph import IS_COMPUTED, GgmlTensor, operation, operation_of
from .libllama import ggml
from .rows import from_float32, to_float32

_BF16 = GGMLQuantizationType.BF16
_LEAST_WEIGHTS = 1 << 17  # a smaller matrix gains too little


class ContextParameters(Structure):
    """ggml_init_params."""

    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("allocates_nothing", c_bool))


def compute_node(node: GgmlTensor) -> None:
    """Compute a node whose sources, and whose own memory, are in place."""
    size = ggml("ggml_graph_overhead_custom", c_size_t, c_size_t, c_bool)(1, False)
    context = ggml("ggml_init", c_void_p, ContextParameters)(ContextParameters(size, None, True))
    processor = ggml("ggml_backend_cpu_init", c_void_p)()
    try:
        ggml("ggml_backend_cpu_set_n_threads", None, c_void_p, c_int)(processor, 1)
        new_graph = ggml("ggml_new_graph_custom", c_void_p, c_void_p, c_size_t, c_bool)
        graph = new_graph(context, 1, False)
        ggml("ggml_graph_add_node", None, c_void_p, c_void_p)(graph, addressof(node))
        if ggml("ggml_backend_graph_compute", c_int, c_void_p, c_void_p)(processor, graph):
            raise LlamaError(f"ggml failed to compute {operation_of(node)}.")
    finally:
        ggml("ggml_backend_free", None, c_void_p)(processor)
        ggml("ggml_free", None, c_void_p)(context)


def multiply(inputs: np.ndarray, weights: np.ndarray, kind: GGMLQuantizationType) -> np.ndarray:
    """Return `inputs @ weights.T` in F32, for rows of weights that are stored as `kind`.

    A processor with BF16 instructions does that about twice as fast in BF16, with the precision
    that llama.cpp gives a BF16 model. F16 would lose bits that way, so it stays with BLAS.
    """
    is_large = len(weights) * inputs.shape[1] >= _LEAST_WEIGHTS
    if not (is_large and kind != GGMLQuantizationType.F16 and has_fast_bf16()):
        with np.errstate(all="ignore"):
            return inputs @ to_float32(weights, kind).T
    weights = np.ascontiguousarray(weights) if kind == _BF16 else _bf16(to_float32(weights, kind))
    operands = weights, _bf16(inputs)
    outputs = np.empty((len(inputs), len(weights)), np.float32)
    node, sources = _matrix(outputs), [_matrix(each) for each in operands]
    node.op, node.flags = _product(), IS_COMPUTED
    node.sources[:2] = [*map(addressof, sources)]
    compute_node(node)
    return outputs


@cache
def has_fast_bf16() -> bool:
    """True if this build of ggml has tiled products, and this processor BF16 instructions."""
    return any({"AVX512_BF16", "LLAMAFILE"} <= each.features.keys() for each in backends())


@cache
def _product() -> int:
    return operation("MUL_MAT")


def _bf16(rows: np.ndarray) -> np.ndarray:
    return from_float32(rows, _BF16).view(np.uint16).reshape(rows.shape)


def _matrix(array: np.ndarray) -> GgmlTensor:
    kind = _BF16 if array.dtype == np.uint16 else GGMLQuantizationType.F32
    sizes = (*array.shape[::-1], 1, 1)
    strides = array.itemsize, array.itemsize * sizes[0], array.nbytes, array.nbytes
    return GgmlTensor(type=kind, sizes=sizes, strides=strides, data=array.ctypes.data)
