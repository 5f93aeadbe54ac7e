"""ggml's conversions between tensor types. Each releases the GIL."""

from collections.abc import Callable
from ctypes import c_int, c_int64, c_size_t, c_void_p
from functools import cache

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from .library import ggml

_HALF_NAMES = {GGMLQuantizationType.F16: "fp16", GGMLQuantizationType.BF16: "bf16"}
_SMALL = 1 << 14  # numpy is as quick on a norm, so a plain copy never loads llama.cpp


def to_float32(rows: np.ndarray, stored_as: GGMLQuantizationType) -> np.ndarray:
    if stored_as == GGMLQuantizationType.F32:
        return rows
    if rows.size <= _SMALL:
        is_bf16 = stored_as == GGMLQuantizationType.BF16
        return (rows.astype(np.uint32) << 16).view(np.float32) if is_bf16 else rows.astype("f4")
    rows = np.ascontiguousarray(rows)
    out = np.empty(rows.shape, np.float32)
    _cast(_HALF_NAMES[stored_as], "fp32")(rows.ctypes.data, out.ctypes.data, rows.size)
    return out


def from_float32(rows: np.ndarray, target: GGMLQuantizationType) -> np.ndarray:
    """The bytes of a matrix in the target type."""
    rows = np.ascontiguousarray(rows, np.float32)
    block_weights, block_bytes = GGML_QUANT_SIZES[target]
    out = np.empty(rows.size // block_weights * block_bytes, np.uint8)
    if target in _HALF_NAMES:
        _cast("fp32", _HALF_NAMES[target])(rows.ctypes.data, out.ctypes.data, rows.size)
    else:
        arguments = (c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p)
        quantize = ggml("ggml_quantize_chunk", c_size_t, *arguments)
        quantize(target, rows.ctypes.data, out.ctypes.data, 0, *rows.shape, None)
    return out


@cache
def _cast(source: str, target: str) -> Callable[[int, int, int], None]:
    arguments = (c_void_p, c_void_p, c_int64)
    try:
        ggml("ggml_cpu_init", None)()  # fills the table that the F16 cast reads
        return ggml(f"ggml_cpu_{source}_to_{target}", None, *arguments)
    except AttributeError:  # a build that loads its CPU backend at run time has the scalar casts
        return ggml(f"ggml_{source}_to_{target}_row", None, *arguments)
