"""The scales and offsets that are tried for a group, among those that its block can store."""

from dataclasses import dataclass

import numpy as np

from .codebooks import Grid
from .formats import BlockFormat

_LARGEST_F16 = float(np.finfo(np.float16).max)
_HEADROOM = 1.1  # the stretch that the largest multiple gives to a block's widest group


def spanning(format: BlockFormat, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale that just spans each group, and the middle of its weights.

    The last axis of `groups` runs over the matrix's rows, and the one before over a group.
    """
    codebook, low, high = format.codebook, groups.min(axis=-2), groups.max(axis=-2)
    if isinstance(codebook, Grid):
        scales = np.maximum(high, -low) / codebook.highest
    elif format.shifts is not None:
        low = np.minimum(low, 0) if format.multiples else low  # such an offset has no sign
        scales = (high - low) / codebook.values[-1]
    else:  # the lowest level is the farthest from zero, so the largest weight takes it
        scales = np.where(high > -low, high, low) / codebook.values[0]
    return scales, (high + low) / 2


def centring(format: BlockFormat, scales: np.ndarray, middles: np.ndarray) -> np.ndarray:
    """Return the offsets that put the middle level at `middles`."""
    assert not isinstance(format.codebook, Grid)
    return scales * (format.codebook.values[-1] / 2) - middles


@dataclass(frozen=True)
class ScaleQuantizer:
    """Rounds a scale or an offset to what can be stored: multiples of a unit, or any F16."""

    format: BlockFormat
    units: np.ndarray
    """An F16 for each block, and each row."""

    @classmethod
    def reaching(cls, format: BlockFormat, ideals: np.ndarray, blocks: int) -> "ScaleQuantizer":
        """Choose units that reach the `ideals`, which has a value for each group and row."""
        if not format.multiples:
            return cls(format, ideals)
        largest = np.abs(ideals).reshape(blocks, -1, ideals.shape[-1]).max(axis=1)
        top = format.multiples[-1] * format.unit_gain
        return cls(format, _as_f16(largest * (_HEADROOM / top)))

    def nearest(self, block: int, wanted: np.ndarray) -> np.ndarray:
        """Round scales to those that a block can store."""
        if not (multiples := self.format.multiples):
            return _as_f16(wanted).astype(np.float32)
        unit = self.units[block].astype(np.float32) * np.float32(self.format.unit_gain)
        return unit * (multiples.start + multiples.step * self._indices(wanted, unit))

    def fields(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the units and the multiples' indices that store each value, by row and block."""
        if not self.format.multiples:
            return _as_f16(values).T.reshape(-1, 1), np.empty(0)
        units = self.units.astype(np.float32)[:, None] * np.float32(self.format.unit_gain)
        indices = self._indices(values.reshape(len(units), -1, values.shape[-1]), units)
        by_row = indices.astype(np.uint8).transpose(2, 0, 1)
        return self.units.T.reshape(-1, 1), by_row.reshape(self.units.size, -1)

    def _indices(self, wanted: np.ndarray, units: np.ndarray) -> np.ndarray:
        multiples, ratios = self.format.multiples, wanted / np.where(units, units, np.inf)
        return np.rint((ratios - multiples.start) / multiples.step).clip(0, len(multiples) - 1)


def _as_f16(values: np.ndarray) -> np.ndarray:
    return values.clip(-_LARGEST_F16, _LARGEST_F16).astype("<f2")
