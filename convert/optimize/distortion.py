"""How much a type changes the result of multiplying by a matrix, judged on a few of its rows."""

from typing import NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from ...native.rows import to_float32
from ...quant import kernels
from ...quant.types import FLOATS

PROBE_TYPE, PROBE_GAIN = GGMLQuantizationType.Q4_0, 2
"""A probe gives weights twice the error of this type, which fits any row that can be quantised."""
INPUT_BLOCKS = (32, 256)
"""On the CPU, llama.cpp rounds a matrix's input to 8 bits, in blocks as long as the type's own."""
_INPUT_NOISE = 1 / (12 * 127**2)  # of that rounding, relative to the square of a block's peak


class InputProfile(NamedTuple):
    """What a matrix is multiplied by, averaged over some tokens."""

    squares: np.ndarray
    """The mean square of each column's input."""
    peaks: dict[int, np.ndarray]
    """For each length of block, the mean square of each block's largest input."""


class Distortion(NamedTuple):
    """The squared error in a matrix's output, as a share of the squared output."""

    weights: float
    """The part that comes from rounding the weights."""
    inputs: float = 0.0
    """The part that comes from rounding the input."""


def rounded(
    rows: np.ndarray, kind: GGMLQuantizationType, importance: np.ndarray | None
) -> np.ndarray:
    """Return F32 rows as they come back from being stored in a quantised type."""
    encoded = kernels.encode(np.ascontiguousarray(rows), GGMLQuantizationType.F32, kind, importance)
    return to_float32(encoded.reshape(len(rows), -1), kind)


def distortion(
    rows: np.ndarray,
    kind: GGMLQuantizationType,
    importance: np.ndarray | None,
    profile: InputProfile | None,
) -> Distortion:
    """Measure how much storing some rows in a type changes their results.

    `importance` guides the rounding. With no `profile`, every column counts the same.
    """
    columns = np.square(rows, dtype=np.float64).sum(axis=0)
    squares = np.ones(len(columns)) if profile is None else profile.squares
    if kind in FLOATS or not (output := float(columns @ squares)):
        return Distortion(0.0)
    errors = np.square(rounded(rows, kind, importance) - rows, dtype=np.float64).sum(axis=0)
    block = GGML_QUANT_SIZES[kind][0]
    blocks = columns.reshape(-1, block).sum(axis=1)
    noise = 0.0 if profile is None else _INPUT_NOISE * float(blocks @ profile.peaks[block])
    return Distortion(float(errors @ squares) / output, noise / output)
