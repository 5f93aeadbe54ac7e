"""FP8 weights, with a scale for each block, each row or the whole matrix."""

from dataclasses import replace

import numpy as np

from .....storage.tensor import LazyTensor
from .grid import fit_grid, spread
from .parts import FP8, SCALES, WeightParts, as_floats
from .settings import Quantisation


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

    return replace(weight.derive(read, scales.numbers), quantised_as="FP8")
