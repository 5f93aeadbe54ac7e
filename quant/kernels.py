"""Encode rows with our own kernels where there is one, and with ggml's otherwise."""

import threading
from functools import cache

import numpy as np
from gguf import GGMLQuantizationType, quants

from ..native.rows import from_float32, to_float32
from ..report import SetupError
from ..storage.gguf.header import byte_size

try:
    from . import _kernels  # pyright: ignore[reportMissingModuleSource]
except ImportError:  # it is optional, so that a machine with no C compiler can still install
    _kernels = None

LANES = 16
"""The widest path encodes this many rows at once, so a multiple of it leaves no lane idle."""
COPY, GGML = "copied", "ggml"

_building = threading.Lock()


def path_for(source: GGMLQuantizationType, target: GGMLQuantizationType) -> str:
    """The code that will encode the rows: COPY, GGML, or one of our paths, such as AVX2."""
    if source == target:
        return COPY
    has_kernel = _kernels and _kernels.supports(GGMLQuantizationType.F32, target)
    return next(iter(_kernels.paths()), GGML) if _kernels and has_kernel else GGML


def encode(
    rows: np.ndarray,
    source: GGMLQuantizationType,
    target: GGMLQuantizationType,
    importance: np.ndarray | None = None,
    path: str | None = None,
) -> np.ndarray:
    """The target type's bytes for a contiguous matrix of F32, F16 or BF16.

    `path` is one of our paths, to use in place of the widest.
    """
    path = path or path_for(source, target)
    if path == COPY:
        return rows
    if _kernels is None or path == GGML:
        return from_float32(to_float32(rows, source), target, importance)
    encoded = np.empty(byte_size(target, rows.size), np.uint8)
    with _building:
        lattice = _lattice(target)
    _kernels.encode(path, rows, source, encoded, target, rows.shape[-1], importance, *lattice)
    return encoded


def require_kernels() -> None:
    if not (_kernels and _kernels.paths()):
        raise SetupError(
            "--gptq needs glmtool's C kernels, and this installation has none.",
            "Install a C compiler, and then glmtool again.",
        )


def round_group(
    alphabet: tuple[int, int, int, bytes, bytes, bytes, bool],
    targets: np.ndarray,
    feedback: np.ndarray,
    costs: np.ndarray,
    scales: np.ndarray,
    offsets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's levels, scale and offset in its best attempt. _kernels.pyi has the arguments."""
    assert _kernels
    rows = np.arange(targets.shape[1])
    levels, chosen = np.empty_like(targets), np.empty(len(rows), np.int32)
    arrays = targets, feedback, costs, scales, offsets, levels, chosen
    _kernels.round_group(_kernels.paths()[0], alphabet, *arrays)
    return levels, scales[chosen, rows], offsets[chosen, rows]


@cache
def _lattice(target: GGMLQuantizationType) -> tuple[object, ...]:
    """The search tables of a type that has a grid, as one more argument for its kernel."""
    codec = getattr(quants, target.name, None)
    if _kernels is None or codec is None or not codec.grid_map:
        return ()
    codec.init_grid()
    levels = np.searchsorted(codec.grid_map, codec.grid).astype(np.uint8)
    return (_kernels.lattice(target, levels.tobytes()),)
