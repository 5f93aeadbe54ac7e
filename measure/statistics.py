"""Means and their standard errors."""

import math
from collections.abc import Sequence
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
        return as_perplexity(self.estimate())


def as_perplexity(log_loss: Estimate) -> Estimate:
    """Turn a mean negative log-likelihood into a perplexity."""
    perplexity = math.exp(min(log_loss.value, 700))
    return Estimate(perplexity, perplexity * log_loss.error)


def error_over_chunks(groups: Sequence[np.ndarray]) -> tuple[float, int]:
    """Return the standard error of the mean of chunks' values, and its degrees of freedom.

    Each group is a stratum, such as a domain. Its share of the chunks is fixed, so only the spread
    inside it is noise. One chunk has no spread, and gives zeros.
    """
    strata = groups if min(map(len, groups)) > 1 else [np.concatenate(groups)]
    if (count := sum(map(len, strata))) == 1:
        return 0.0, 0
    variance = sum(len(values) * values.var(ddof=1) for values in strata)
    return math.sqrt(variance) / count, count - len(strata)


def mean_over_chunks(values: np.ndarray, domains: np.ndarray | None = None) -> Estimate:
    """Return the mean of tokens' values, which have a row for each chunk.

    A chunk's tokens are not independent, so the error is taken over chunks. A few chunks can agree
    by chance, so it is never less than the error over tokens.
    """
    means = values.mean(axis=1)
    groups = [means] if domains is None else [means[domains == n] for n in np.unique(domains)]
    over_tokens = float(values.std(ddof=1)) / math.sqrt(values.size)
    return Estimate(float(means.mean()), max(error_over_chunks(groups)[0], over_tokens))


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the log-softmax of one token's logits."""
    shifted = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted
