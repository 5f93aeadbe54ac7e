"""One matrix's low-rank update, added a few rows at a time."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ....report import NeedsOptionError
from ....storage.tensor import LazyTensor
from .lora_config import NAME_THE_BASE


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

    @property
    def rank(self) -> int:
        return self.a.shape[0]

    @property
    def scale(self) -> float:
        return self.alpha / (self.rank**0.5 if self.stabilised else self.rank)

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a tall matrix and a wide one, whose product is the change."""
        a, b = _whole(self.a), _whole(self.b) * self.scale
        return (a.T, b.T) if self.transposed else (b, a)

    def require_fit(self, weight: LazyTensor) -> None:
        """Refuse factors whose product does not have the weight's shape."""
        a, b, magnitude = self.a, self.b, self.magnitude
        shape = weight.shape[:: -1 if self.transposed else 1]
        if (b.shape[0], a.shape[1]) != shape or (magnitude and magnitude.shape != shape[:1]):
            raise NeedsOptionError(
                f"{a.origin} and its other parts do not fit {weight.origin}, of shape "
                f"{list(weight.shape)}.",
                NAME_THE_BASE,
            )

    def added_to(self, weight: LazyTensor) -> LazyTensor:
        """Return the weight with this update merged in, lazily."""
        self.require_fit(weight)
        a, b, magnitude, scale = self.a, self.b, self.magnitude, self.scale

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
