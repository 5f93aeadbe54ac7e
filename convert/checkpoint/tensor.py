"""A tensor that is not read until a range of its rows is asked for."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gguf import GGMLQuantizationType

from ...native.rows import to_float32

# numpy has no bfloat16, so those rows are held as their bits.
NUMPY_TYPES = {
    GGMLQuantizationType.F32: np.dtype("<f4"),
    GGMLQuantizationType.F16: np.dtype("<f2"),
    GGMLQuantizationType.BF16: np.dtype("<u2"),
}


@dataclass(frozen=True)
class LazyTensor:
    origin: str
    """Its name in the checkpoint, for messages."""
    shape: tuple[int, ...]
    type: GGMLQuantizationType
    read: Callable[[int, int], np.ndarray]
    """(start, stop) → those rows as a matrix. Any thread may call it. A vector is one row."""

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def weights(self) -> int:
        return math.prod(self.shape)

    def read_float32(self, start: int, stop: int) -> np.ndarray:
        return to_float32(self.read(start, stop), self.type)


def computed(origin: str, values: np.ndarray) -> LazyTensor:
    """A small tensor that follows from the config."""
    rows = values.astype(np.float32).reshape(-1, values.shape[-1])
    return LazyTensor(
        origin, values.shape, GGMLQuantizationType.F32, lambda start, stop: rows[start:stop]
    )
