"""Encode rows with our own kernels where there is one, and with ggml's otherwise."""

import numpy as np
from gguf import GGMLQuantizationType

from ..native.rows import from_float32, to_float32
from ..storage.gguf.header import byte_size

try:
    from . import _kernels  # pyright: ignore[reportMissingModuleSource]
except ImportError:  # it is optional, so that a machine with no C compiler can still install
    _kernels = None

LANES = 16
"""The widest path takes this many rows at once, so any other multiple wastes some."""
COPY, GGML = "copied", "ggml"


def path_for(source: GGMLQuantizationType, target: GGMLQuantizationType) -> str:
    """What will do it: a name such as AVX2 for our kernels, GGML, or COPY."""
    if source == target:
        return COPY
    has_kernel = _kernels and _kernels.supports(GGMLQuantizationType.F32, target)
    return next(iter(_kernels.paths()), GGML) if _kernels and has_kernel else GGML


def encode(
    rows: np.ndarray,
    source: GGMLQuantizationType,
    target: GGMLQuantizationType,
    importance: np.ndarray | None = None,
) -> np.ndarray:
    """A contiguous matrix of F32, F16 or BF16, as the target type's bytes."""
    path = path_for(source, target)
    if path == COPY:
        return rows
    if _kernels is None or path == GGML:
        return from_float32(to_float32(rows, source), target, importance)
    encoded = np.empty(byte_size(target, rows.size), np.uint8)
    _kernels.encode(path, rows, source, encoded, target, rows.shape[-1], importance)
    return encoded
