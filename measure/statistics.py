"""Means and their standard errors."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """A measured value, and its standard error."""

    value: float
    error: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ± {self.error:{spec}}"


@dataclass
class Mean:
    """A running mean of values."""

    count: float = 0
    total: float = 0
    squares: float = 0

    def add(self, value: float) -> None:
        self.count += 1
        self.total += value
        self.squares += value * value

    def estimate(self) -> Estimate:
        mean = self.total / self.count
        variance = max(self.squares / self.count - mean * mean, 0)
        return Estimate(mean, math.sqrt(variance / max(self.count - 1, 1)))

    def as_perplexity(self) -> Estimate:
        """Return the perplexity, if the values are negative log-likelihoods."""
        mean, error = self.estimate()
        perplexity = math.exp(min(mean, 700))
        return Estimate(perplexity, perplexity * error)


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the log-softmax of one token's logits."""
    shifted = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted
