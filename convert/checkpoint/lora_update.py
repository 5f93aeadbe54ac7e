"""One matrix's low-rank update, added a few rows at a time."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...report import NeedsOptionError
from ...storage.tensor import LazyTensor


@dataclass(frozen=True, kw_only=True)
class LoraUpdate:
    """The change to one weight matrix: B times A, scaled."""

    a: LazyTensor
    """Its shape is (rank, inputs)."""
    b: LazyTensor
    """Its shape is (outputs, rank)."""
    alpha: float
    stabilised: bool
    """True for rsLoRA, which divides alpha by the square root of the rank."""
    transposed: bool = False
    """True if B times A is the transpose of the change, as it is for an embedding."""
    magnitude: LazyTensor | None = None
    """For DoRA: the length of each merged row."""

    def added_to(self, weight: LazyTensor) -> LazyTensor:
        a, b, magnitude = self.a, self.b, self.magnitude
        rank, shape = a.shape[0], weight.shape[:: -1 if self.transposed else 1]
        if (b.shape[0], a.shape[1]) != shape or (magnitude and magnitude.shape != shape[:1]):
            raise NeedsOptionError(
                f"{a.origin} and its other parts do not fit {weight.origin}, of shape "
                f"{list(weight.shape)}.",
                "Name the model that it was trained on with --base.",
            )
        scale = self.alpha / (rank**0.5 if self.stabilised else rank)

        def read(start: int, stop: int) -> np.ndarray:
            if self.transposed:
                change = _whole(a)[:, start:stop].T @ _whole(b).T
            else:
                change = b.read_float32(start, stop) @ _whole(a)
            rows = weight.read_float32(start, stop) + change * scale
            if magnitude:
                rows *= (_whole(magnitude)[start:stop] / np.linalg.norm(rows, axis=1))[:, None]
            return rows

        return weight.derive(read, a, b, *filter(None, [magnitude]))


@lru_cache(maxsize=4)
def _whole(factor: LazyTensor) -> np.ndarray:
    """Workers go through the tensors in order, so only the latest few factors are needed."""
    return factor.whole()
