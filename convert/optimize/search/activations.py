"""Profile what each matrix is multiplied by, so that a type's error can be weighted by it."""

from dataclasses import dataclass, field

import numpy as np

from ....native.observer import Product
from ..distortion import INPUT_BLOCKS, InputProfile

# A sequence's first token has inputs thousands of times the others', and would hide them all.
_MOST_OVER_MEDIAN = 10


@dataclass
class InputProfiles:
    """Collects a profile for each matrix. The experts of one tensor share theirs."""

    _batches: dict[str, list[InputProfile]] = field(default_factory=dict)

    def see(self, product: Product) -> None:
        """Add one batch of a matrix's inputs."""
        squares = np.square(product.inputs.reshape(-1, product.inputs.shape[-1]), dtype=np.float64)
        energies = squares.sum(axis=1, keepdims=True)
        if limit := _MOST_OVER_MEDIAN * np.median(energies):
            squares *= limit / np.maximum(energies, limit)
        peaks = {
            block: squares.reshape(len(squares), -1, block).max(axis=2).mean(axis=0)
            for block in INPUT_BLOCKS
            if squares.shape[1] % block == 0
        }
        self._batches.setdefault(product.weight, []).append(
            InputProfile(squares.mean(axis=0), peaks)
        )

    def of(self, name: str) -> InputProfile | None:
        """Return a tensor's profile, or None if it was never multiplied by."""
        if not (batches := self._batches.get(name)):
            return None
        peaks = {b: np.mean([each.peaks[b] for each in batches], axis=0) for b in batches[0].peaks}
        return InputProfile(np.mean([each.squares for each in batches], axis=0), peaks)
