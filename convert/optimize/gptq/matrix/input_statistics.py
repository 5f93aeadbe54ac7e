"""What a matrix's inputs say about how to round it, and about the errors that it should mend."""

from typing import NamedTuple, Self

import numpy as np
from gguf import GGMLQuantizationType

from .formats import FARTHEST_MOVE, FORMATS
from .hessian import Metric, damped

_CORRECTION = 0.5  # of the way to the least-squares fit, which is too far for unseen text
_LONGEST = 3  # times the median input
_UNSEEN = np.float32(0.01)  # the importance of a column that no token reached


class Samples(NamedTuple):
    """Some tokens at one matrix. Each array has a row for each of them."""

    inputs: np.ndarray
    """What the matrix gets in the model that is rounded so far."""
    gaps: np.ndarray
    """How much more it gets in the original model."""
    drift: np.ndarray | None
    """The same gap in what its result is added to."""

    def tempered(self) -> Self:
        """Scale the rows in place, so that the median is 1 long and none outweighs the rest."""
        lengths = np.sqrt(np.einsum("ij,ij->i", self.inputs, self.inputs))
        is_sound = lengths > 0
        median = np.median(lengths[is_sound]) if is_sound.any() else 1
        divisors = np.where(is_sound, np.maximum(median, lengths / _LONGEST), 1)
        for array in (array for array in self if array is not None):
            array[~is_sound] = 0
            array /= divisors[:, None]
        return self

    def part(self, tokens: slice) -> "Samples":
        drift = None if self.drift is None else self.drift[tokens]
        return Samples(self.inputs[tokens], self.gaps[tokens], drift)

    def shortfall(self, rows: np.ndarray, which: slice) -> np.ndarray:
        """What these rows' results would lack if they stayed as they are. `which` places them."""
        own = self.gaps @ rows.T
        return own if self.drift is None else own + self.drift[:, which]

    def error(self, rows: np.ndarray, which: slice, rounded: np.ndarray) -> float:
        """The squared distance from the original model's results."""
        lacking = self.shortfall(rows, which) + self.inputs @ (rows - rounded).T
        return float(np.square(lacking, dtype=np.float64).sum())


class Pool(NamedTuple):
    """The inputs of all of a layer's experts. They stand in for those that one expert lacks."""

    moments: np.ndarray
    tokens: int

    @classmethod
    def of(cls, samples: Samples) -> "Pool":
        return cls(samples.inputs.T @ samples.inputs, len(samples.inputs))


class Evidence:
    """The statistics of one input, for all the matrices that multiply it."""

    def __init__(self, samples: Samples, pool: Pool | None, height: int) -> None:
        """`height` is the number of rows that will be aimed."""
        self._samples, (count, width) = samples, samples.inputs.shape
        moments = samples.inputs.T @ samples.inputs
        if pool and (lent := min(width, pool.tokens)):
            moments += pool.moments * np.float32(lent / pool.tokens)
            count = (count + lent) ** 2 / (count + lent**2 / pool.tokens)  # as Kish counts them
        self._hessian = damped(moments, count)
        self.importance = moments.diagonal() + _UNSEEN * np.median(self._hessian.diagonal())
        """What an importance matrix would hold, for plain rounding."""
        is_cheaper = samples.drift is None and 2 * height > width
        self._cross = samples.gaps.T @ samples.inputs if is_cheaper else None
        self._metrics: dict[tuple[int, int], Metric] = {}

    def metric(self, kind: GGMLQuantizationType) -> Metric:
        shape = FORMATS[kind].group, FORMATS[kind].alphabet.step
        if shape not in self._metrics:
            self._metrics[shape] = Metric(self._hessian, *shape)
        return self._metrics[shape]

    def aim(self, rows: np.ndarray, which: slice, metric: Metric) -> np.ndarray:
        """Move these rows toward those that would give the original model's results."""
        samples, cross = self._samples, self._cross
        pull = samples.shortfall(rows, which).T @ samples.inputs if cross is None else rows @ cross
        move = np.float32(_CORRECTION) * metric.solve(pull)
        length, most = np.linalg.norm(move, axis=1), FARTHEST_MOVE * np.linalg.norm(rows, axis=1)
        shares = np.divide(most, length, out=np.ones_like(most), where=length > most)
        return rows + shares[:, None] * move
