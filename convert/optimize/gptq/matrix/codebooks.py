"""The levels that a type's weights may take, before their scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gguf import GGMLQuantizationType, quants

from .....quant.kernels import KernelCodebook

_EVEN, _UNEVEN, _GRID = range(3)  # Spacing, in c/kernels.h


@dataclass(frozen=True)
class Levels:
    """A codebook in which each weight takes one of the levels by itself."""

    values: tuple[int, ...]
    step = 1
    """The number of columns that are rounded at once."""

    @cached_property
    def for_kernel(self) -> KernelCodebook:
        lowest, highest = self.values[0], self.values[-1]
        spacing = _EVEN if highest - lowest < len(self.values) else _UNEVEN
        return spacing, lowest, highest, b"", b"", b"", False

    def codes(self, levels: np.ndarray) -> np.ndarray:
        """Return the index that is stored for each level, or for each point of a grid."""
        table = np.zeros(256, np.uint8)
        table[list(self.values)] = range(len(self.values))
        return table[levels.view(np.uint8)]


@dataclass(frozen=True)
class Grid:
    """A codebook in which four or eight weights take one point of a grid, and each has a sign."""

    type: GGMLQuantizationType
    has_even_signs: bool = False
    """True if only seven signs of eight are stored."""
    step = 8

    @cached_property
    def for_kernel(self) -> KernelCodebook:
        points = self._points
        halves = self._patterns(points.reshape(2 * len(points), -1)).astype(np.uint8)
        tables = np.unique(points).tobytes(), points.tobytes(), halves.tobytes()
        return _GRID, 0, 0, *tables, self.has_even_signs

    @cached_property
    def highest(self) -> float:
        return float(self._points.max())

    def codes(self, levels: np.ndarray) -> np.ndarray:
        """Return the index that is stored for each level, or for each point of a grid."""
        known = self._patterns(self._points)
        table = np.zeros(known.max() + 1, np.uint16)
        table[known] = range(len(known))
        points = np.abs(levels).reshape(len(levels), -1, self._points.shape[1])
        return table[self._patterns(points)]

    @cached_property
    def _points(self) -> np.ndarray:
        (codec := getattr(quants, self.type.name)).init_grid()
        return codec.grid.reshape(codec.grid_shape).astype(np.float32)

    def _patterns(self, points: np.ndarray) -> np.ndarray:
        """Numbers whose digits are the ranks of the magnitudes, the first one's lowest."""
        magnitudes = np.unique(self._points)
        ranks = np.searchsorted(magnitudes, np.arange(128)).astype(np.uint16)
        places = len(magnitudes) ** np.arange(points.shape[-1], dtype=np.uint16)
        return ranks[points.astype(np.uint8)] @ places


Codebook = Levels | Grid
