"""FP8 weights, with a scale for each block, each row or the whole matrix."""

from dataclasses import replace
from functools import cache

import numpy as np

from .....report import DamagedError
from .....storage.gguf.types import tensor_type
from .....storage.tensor import LazyTensor, PackedRows
from .grid import fit_grid, spread
from .parts import FP8, SCALES, WeightParts, as_floats
from .settings import Quantisation

_F8_E4M3 = 43  # ggml's number for it


def read_fp8(parts: WeightParts, settings: Quantisation) -> LazyTensor:
    """Return an FP8 weight times its scales."""
    stored = parts.take("", *FP8)
    # Both multiply, whatever the first one's name says.
    ending = "_scale" if "_scale" in parts and "_scale_inv" not in parts else "_scale_inv"
    scales = fit_grid(parts, stored, stored.shape, parts.take(ending, *SCALES), settings.blocks)
    weight = as_floats(parts.origin, stored)

    def read(start: int, stop: int) -> np.ndarray:
        rows = weight.read(start, stop)
        rows *= spread(scales.read(start, stop), scales.block[1], rows.shape[1])
        return rows

    def blocks(start: int, stop: int) -> np.ndarray:
        if ((rows := stored.read(start, stop)) & 0x7F == 0x7F).any():
            raise DamagedError(f"The tensor {parts.origin} holds a NaN.")
        return rows

    factor, rows = cache(scales.numbers.whole), read
    if stored.dtype == "F8_E4M3" and scales.numbers.weights == 1:
        rows = PackedRows(
            read,
            {tensor_type(_F8_E4M3): blocks},
            factors=lambda start, stop: np.full((stop - start, 1), factor().item(), np.float32),
        )
    return replace(weight.derive(rows, scales.numbers), quantised_as="FP8")
