"""ggml's conversions between tensor types. Each releases the GIL."""

from collections.abc import Callable
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_int,
    c_int64,
    c_size_t,
    c_void_p,
)
from functools import cache

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from ..report import SetupError, UnsupportedError
from .libllama import ggml

_HALF_NAMES = {GGMLQuantizationType.F16: "fp16", GGMLQuantizationType.BF16: "bf16"}
_SMALL = 1 << 14  # numpy is as quick on a norm, so a plain copy never loads llama.cpp


def to_float32(rows: np.ndarray, stored_as: GGMLQuantizationType) -> np.ndarray:
    """Decode rows of any tensor type into F32."""
    if stored_as == GGMLQuantizationType.F32:
        return rows
    if stored_as not in _HALF_NAMES:
        return _dequantized(np.ascontiguousarray(rows), stored_as)
    if rows.size <= _SMALL:
        is_bf16 = stored_as == GGMLQuantizationType.BF16
        return (rows.astype(np.uint32) << 16).view(np.float32) if is_bf16 else rows.astype("f4")
    rows = np.ascontiguousarray(rows)
    out = np.empty(rows.shape, np.float32)
    _cast(_HALF_NAMES[stored_as], "fp32")(rows.ctypes.data, out.ctypes.data, rows.size)
    return out


def from_float32(
    rows: np.ndarray, target: GGMLQuantizationType, importance: np.ndarray | None = None
) -> np.ndarray:
    """Encode a matrix as bytes of the target type. `importance` has an F32 for each column."""
    rows = np.ascontiguousarray(rows, np.float32)
    block_weights, block_bytes = GGML_QUANT_SIZES[target]
    out = np.empty(rows.size // block_weights * block_bytes, np.uint8)
    if target in _HALF_NAMES:
        _cast("fp32", _HALF_NAMES[target])(rows.ctypes.data, out.ctypes.data, rows.size)
    else:
        arguments = (c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p)
        quantize = ggml("ggml_quantize_chunk", c_size_t, *arguments)
        weights = None if importance is None else importance.ctypes.data
        quantize(target, rows.ctypes.data, out.ctypes.data, 0, *rows.shape, weights)
    return out


class _TypeTraits(Structure):
    """ggml_type_traits, as far as its function that decodes rows."""

    _fields_ = (
        ("name", c_char_p),
        ("block_weights", c_int64),
        ("interleaved_weights", c_int64),
        ("block_bytes", c_size_t),
        ("is_quantized", c_bool),
        ("to_float", CFUNCTYPE(None, c_void_p, c_void_p, c_int64)),
    )


def _dequantized(rows: np.ndarray, stored_as: GGMLQuantizationType) -> np.ndarray:
    """`rows` is a matrix of bytes."""
    traits = ggml("ggml_get_type_traits", POINTER(_TypeTraits), c_int)(stored_as).contents
    if not traits.to_float:
        raise UnsupportedError(f"ggml cannot turn {stored_as.name} into another type.")
    width = rows.shape[-1] // traits.block_bytes * traits.block_weights
    out = np.empty((len(rows), width), np.float32)
    traits.to_float(rows.ctypes.data, out.ctypes.data, out.size)
    return out


@cache
def _cast(source: str, target: str) -> Callable[[int, int, int], None]:
    arguments = (c_void_p, c_void_p, c_int64)
    try:
        ggml("ggml_cpu_init", None)()  # fills the table that the F16 cast reads
        return ggml(f"ggml_cpu_{source}_to_{target}", None, *arguments)
    except SetupError:  # a build that loads its CPU backend at run time has the scalar casts
        return ggml(f"ggml_{source}_to_{target}_row", None, *arguments)
