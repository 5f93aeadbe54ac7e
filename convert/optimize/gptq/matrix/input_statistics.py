"""What a matrix's inputs say about how to round it, and about the errors that it should mend."""

from typing import NamedTuple, Self

import numpy as np
from gguf import GGMLQuantizationType

from .formats import FARTHEST_MOVE, FORMATS
from .hessian import FactoredHessian, damped

_CORRECTION = 0.5  # of the way to the least-squares fit, which is too far for unseen text
_LONGEST = 3  # times the median input
_UNSEEN = np.float32(0.01)  # the importance of a column that no token reached


class Activations(NamedTuple):
    """Some tokens at one matrix. Each array has a row for each of them."""

    inputs: np.ndarray
    """What the matrix gets in the model that is rounded so far."""
    input_error: np.ndarray
    """How much more it gets in the original model."""
    residual_error: np.ndarray | None
    """The same difference in what its result is added to."""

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

    def part(self, tokens: slice) -> "Activations":
        residual_error = None if self.residual_error is None else self.residual_error[tokens]
        return Activations(self.inputs[tokens], self.input_error[tokens], residual_error)

    def output_error(self, rows: np.ndarray, which: slice) -> np.ndarray:
        """Return what these rows' results would lack if they stayed as they are.

        `which` says which of the matrix's rows they are.
        """
        own = self.input_error @ rows.T
        return own if self.residual_error is None else own + self.residual_error[:, which]

    def error(self, rows: np.ndarray, which: slice, rounded: np.ndarray) -> float:
        """Return the squared distance from the original model's results."""
        lacking = self.output_error(rows, which) + self.inputs @ (rows - rounded).T
        return float(np.square(lacking, dtype=np.float64).sum())


class PooledInputs(NamedTuple):
    """The inputs of all of a layer's experts. They stand in for those that one expert lacks."""

    moments: np.ndarray
    tokens: int

    @classmethod
    def of(cls, samples: Activations) -> "PooledInputs":
        return cls(samples.inputs.T @ samples.inputs, len(samples.inputs))


class InputStatistics:
    """The statistics of one input, for all the matrices that multiply it."""

    def __init__(self, samples: Activations, pool: PooledInputs | None, height: int) -> None:
        """`height` is the number of rows that will be corrected."""
        self._samples, (count, width) = samples, samples.inputs.shape
        moments = samples.inputs.T @ samples.inputs
        if pool and (lent := min(width, pool.tokens)):
            moments += pool.moments * np.float32(lent / pool.tokens)
            count = (count + lent) ** 2 / (count + lent**2 / pool.tokens)  # as Kish counts them
        self._hessian = damped(moments, count)
        self.importance = moments.diagonal() + _UNSEEN * np.median(self._hessian.diagonal())
        """What an importance matrix would hold, for plain rounding."""
        is_cheaper = samples.residual_error is None and 2 * height > width
        self._cross = samples.input_error.T @ samples.inputs if is_cheaper else None
        self._factored: dict[tuple[int, int], FactoredHessian] = {}

    def factored_hessian(self, kind: GGMLQuantizationType) -> FactoredHessian:
        """Return the Hessian, factored for a type's groups."""
        shape = FORMATS[kind].group, FORMATS[kind].codebook.step
        if shape not in self._factored:
            self._factored[shape] = FactoredHessian(self._hessian, *shape)
        return self._factored[shape]

    def corrected_weights(
        self, rows: np.ndarray, which: slice, hessian: FactoredHessian
    ) -> np.ndarray:
        """Move these rows toward those that would give the original model's results."""
        samples, cross = self._samples, self._cross
        pull = (
            samples.output_error(rows, which).T @ samples.inputs if cross is None else rows @ cross
        )
        move = np.float32(_CORRECTION) * hessian.solve(pull)
        length, most = np.linalg.norm(move, axis=1), FARTHEST_MOVE * np.linalg.norm(rows, axis=1)
        shares = np.divide(most, length, out=np.ones_like(most), where=length > most)
        return rows + shares[:, None] * move
