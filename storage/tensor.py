"""A tensor that is not read until a range of its rows is asked for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from gguf import GGMLQuantizationType

from ..native.rows import to_float32
from .source import Extent

# Under safetensors' names. A type that numpy lacks is read as its bits.
NUMPY_TYPES = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype("<u2"),
    "F8_E4M3": np.dtype("u1"),
    "F8_E5M2": np.dtype("u1"),
    "F8_E8M0": np.dtype("u1"),
}

Read = Callable[[int, int], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class LazyTensor:
    """A tensor's shape and type, and a function that reads a range of its rows."""

    origin: str
    """Its name and its file, for messages."""
    shape: tuple[int, ...]
    read: Read
    """Returns the rows from `start` to `stop`. Any thread may call it. A vector is one row."""
    type: GGMLQuantizationType = GGMLQuantizationType.F32
    """The type of the rows that `read` returns. BF16 is held as its bits, in uint16."""
    precision: GGMLQuantizationType = GGMLQuantizationType.F32
    """The type that suits its values, also after arithmetic has widened them."""
    extents: tuple[Extent, ...] = ()
    """Where its rows are stored, in their order."""
    side_extents: tuple[Extent, ...] = ()
    """Where the small things are that any of its rows may need, such as scales."""
    exact: bool = False
    """True if it stays F32 in a file of any type."""

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def weights(self) -> int:
        return math.prod(self.shape)

    @property
    def all_extents(self) -> tuple[Extent, ...]:
        return self.side_extents + self.extents

    def read_float32(self, start: int, stop: int) -> np.ndarray:
        return to_float32(self.read(start, stop), self.type)

    def whole(self) -> np.ndarray:
        """Read all of it as F32. This is for small tensors only."""
        return self.read_float32(0, self.rows).reshape(self.shape)

    def spans(self, weights: int) -> Iterator[tuple[int, int]]:
        """Ranges of rows with about so many weights. None reaches into a second expert."""
        height, step = (1, *self.shape)[-2], max(weights // self.shape[-1], 1)
        for first in range(0, self.rows, height):
            for start in range(first, first + height, step):
                yield start, min(start + step, first + height)

    def band(self, first: int, count: int) -> "LazyTensor":
        """`count` rows from row `first`, as a matrix."""

        def read(start: int, stop: int) -> np.ndarray:
            return self.read(first + start, first + stop)

        extents = self.extents
        if len(extents) == 1 and self.rows:
            row = extents[0].size // self.rows
            extents = (extents[0]._replace(start=extents[0].start + first * row, size=count * row),)
        return replace(self, shape=(count, self.shape[-1]), read=read, extents=extents)

    def derive(self, read: Read, *others: "LazyTensor") -> "LazyTensor":
        """A tensor of this shape whose F32 rows `read` computes from this one and `others`."""
        sides = self.side_extents + tuple(each for other in others for each in other.all_extents)
        return replace(self, read=read, type=GGMLQuantizationType.F32, side_extents=sides)


def computed(origin: str, values: np.ndarray) -> LazyTensor:
    """A small tensor that follows from the config."""
    rows = values.astype(np.float32).reshape(-1, values.shape[-1])
    return LazyTensor(origin=origin, shape=values.shape, read=lambda start, stop: rows[start:stop])
