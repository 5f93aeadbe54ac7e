"""What a matrix's inputs say about how to round it, and about the errors that it should mend."""

from typing import NamedTuple, Self

import numpy as np
from gguf import GGMLQuantizationType

from . import cholesky
from .formats import FARTHEST_MOVE, FORMATS
from .hessian import FactoredHessian, damped

_CORRECTION = 0.5  # of the way to the least-squares fit, which is too far for unseen text
_LONGEST = 3  # times the median input
_LARGEST_DRIFT = 10  # times the median error of the residual stream
_OWN_INPUT_DAMPING = 1  # an expert's hidden units correlate differently on other text
_UNSEEN = np.float32(0.01)  # the importance of a column that no token reached


class Activations(NamedTuple):
    """Some tokens at one matrix. Each array has a row for each of them."""

    inputs: np.ndarray
    """What the matrix gets in the model that is rounded so far."""
    input_error: np.ndarray | None
    """How much more it gets in the original model. None if that is not known."""
    residual_error: np.ndarray | None
    """The same difference in what its result is added to."""

    def tempered(self) -> Self:
        """Scale the rows in place, so that the median is 1 long and none outweighs the rest."""
        lengths = _lengths(self.inputs)
        is_sound = lengths > 0
        median = np.median(lengths[is_sound]) if is_sound.any() else 1
        divisors = np.where(is_sound, np.maximum(median, lengths / _LONGEST), 1)
        for array in (array for array in self if array is not None):
            array[~is_sound] = 0
            array /= divisors[:, None]
        # An attention sink's stream, and so its error, is a thousand times as long as the others'.
        if (drift := self.residual_error) is not None and is_sound.any():
            lengths = _lengths(drift)
            most = _LARGEST_DRIFT * np.median(lengths[is_sound])
            drift *= np.divide(most, lengths, np.ones_like(lengths), where=lengths > most)[:, None]
        return self

    def stressed(self, tokens: np.ndarray, factor: float) -> Self:
        """Scale some tokens' rows in place, so that their errors count for more."""
        for array in (array for array in self if array is not None):
            array[tokens] *= np.float32(factor)
        return self

    def output_error(self, rows: np.ndarray, which: slice) -> np.ndarray:
        """Return what these rows' results would lack if they stayed as they are.

        `which` says which of the matrix's rows they are.
        """
        if self.input_error is None:
            lacking = np.zeros((len(self.inputs), len(rows)), np.float32)
        else:
            lacking = self.input_error @ rows.T
        if self.residual_error is not None:
            lacking += self.residual_error[:, which]
        return lacking

    def error(self, rows: np.ndarray, which: slice, rounded: np.ndarray) -> float:
        """Return the squared distance from the original model's results."""
        lacking = self.output_error(rows, which) + self.inputs @ (rows - rounded).T
        return float(np.square(lacking, dtype=np.float64).sum())


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


class PooledInputs(NamedTuple):
    """The inputs of all of a layer's experts. They stand in for those that one expert lacks."""

    moments: np.ndarray
    tokens: int
    regression: np.ndarray
    """The least-squares map from an input to its error. One expert has too few tokens for that."""

    @classmethod
    def of(cls, samples: Activations) -> "PooledInputs":
        assert samples.input_error is not None
        moments, count = samples.inputs.T @ samples.inputs, len(samples.inputs)
        cross = samples.input_error.T @ samples.inputs
        return cls(moments, count, cholesky.solve(cholesky.factor(damped(moments, count)), cross))


class InputStatistics:
    """The statistics of one input, for all the matrices that multiply it."""

    def __init__(
        self,
        samples: Activations,
        pool: PooledInputs | None,
        height: int,
        *,
        is_routed: bool = False,
    ) -> None:
        """`height` is the number of rows that will be corrected."""
        self._samples, self._pool, (count, width) = samples, pool, samples.inputs.shape
        moments = samples.inputs.T @ samples.inputs
        if pool and (lent := min(width, pool.tokens)):
            moments += pool.moments * np.float32(lent / pool.tokens)
            count = (count + lent) ** 2 / (count + lent**2 / pool.tokens)  # as Kish counts them
        self._hessian = damped(moments, count, _OWN_INPUT_DAMPING * (is_routed and not pool))
        self.importance = moments.diagonal() + _UNSEEN * np.median(self._hessian.diagonal())
        """What an importance matrix would hold, for plain rounding."""
        self._cross, is_cheaper = None, not pool and 2 * height > width
        if is_cheaper and samples.input_error is not None and samples.residual_error is None:
            self._cross = samples.input_error.T @ samples.inputs
        self._factored: dict[tuple[int, int], FactoredHessian] = {}

    def factored_hessian(self, kind: GGMLQuantizationType) -> FactoredHessian:
        """Return the Hessian, factored for a type's groups."""
        format = FORMATS.get(kind)  # a router stays F32, and only needs `solve`
        shape = (format.group, format.codebook.step) if format else (1, 1)
        if shape not in self._factored:
            self._factored[shape] = FactoredHessian(self._hessian, *shape)
        return self._factored[shape]

    def corrected_weights(
        self, rows: np.ndarray, which: slice, hessian: FactoredHessian
    ) -> np.ndarray:
        """Move these rows toward those that would give the original model's results."""
        samples, cross = self._samples, self._cross
        if self._pool:
            move = rows @ self._pool.regression
        elif cross is not None:
            move = hessian.solve(rows @ cross)
        elif samples.input_error is None and samples.residual_error is None:
            return rows
        else:
            move = hessian.solve(samples.output_error(rows, which).T @ samples.inputs)
        move *= np.float32(_CORRECTION)
        length, most = np.linalg.norm(move, axis=1), FARTHEST_MOVE * np.linalg.norm(rows, axis=1)
        shares = np.divide(most, length, out=np.ones_like(most), where=length > most)
        return rows + shares[:, None] * move
