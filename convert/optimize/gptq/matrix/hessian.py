"""How much each error in a row of weights costs, given the inputs that the matrix has seen."""

import numpy as np

from . import cholesky

_LEAST_DAMPING = 0.01
_DAMPING = 2


def damped(moments: np.ndarray, count: float, extra: float = 0) -> np.ndarray:
    """Return the damped Hessian H, from the sum of the outer products of `count` inputs.

    The fewer inputs there are for each column, the nearer it is to a diagonal. It has an inverse.
    """
    diagonal = moments.diagonal()
    typical = np.median(diagonal[diagonal > 0]) if diagonal.any() else 1
    damping = _LEAST_DAMPING + extra + _DAMPING * len(moments) / max(count, 1)
    result = moments.copy()
    np.einsum("ii->i", result)[:] += damping * (0.5 * diagonal + typical)
    return result


class FactoredHessian:
    """H's Cholesky factor, for rounding groups of `group` columns, `step` columns at a time."""

    def __init__(self, hessian: np.ndarray, group: int, step: int) -> None:
        self.order = _costliest_first(hessian.diagonal(), group, step)
        backwards = self.order[::-1]
        self._upper = cholesky.factor(hessian.take(backwards, 0).take(backwards, 1))
        self.lower = np.asfortranarray(self._upper[::-1, ::-1])
        """An error e costs |lower @ e|², so column k's term has only the errors up to k."""
        own = _diagonal_blocks(self.lower.T, group).swapaxes(1, 2).copy()
        self.inverses = np.linalg.inv(own.astype(np.float64)).astype(np.float32)
        """For each group: turns what earlier errors leave in its terms into a change of weights."""
        same_step = np.kron(np.eye(group // step), np.ones((step, step))).astype(np.float32)
        self.feedback = np.linalg.solve((own * same_step).astype(np.float64), own).astype(
            np.float32
        )
        """For each group: how its earlier steps' errors move the weights of its later ones."""
        self.costs = np.square(own * same_step).sum(axis=1)
        """For each group: what a squared error costs in each column."""

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """Return rows @ H⁻¹."""
        backwards = self.order[::-1]
        return cholesky.solve(self._upper, rows.take(backwards, 1)).take(backwards.argsort(), 1)


def _costliest_first(diagonal: np.ndarray, group: int, step: int) -> np.ndarray:
    """Early columns leave the most others to take up their error. Groups and steps stay whole."""
    steps = diagonal.reshape(-1, group // step, step).sum(axis=2)
    groups = np.argsort(-steps.sum(axis=1), kind="stable")
    within = np.argsort(-steps[groups], axis=1, kind="stable")
    return ((groups[:, None] * group + within * step)[..., None] + np.arange(step)).ravel()


def _diagonal_blocks(matrix: np.ndarray, size: int) -> np.ndarray:
    count = len(matrix) // size
    return np.einsum("aiaj->aij", matrix.reshape(count, size, count, size))
