"""How close a model is to its baseline, by domain, and whether two models differ.

The tokens of a chunk are not independent, so errors are taken over chunks, within each domain. They
are never smaller than llama-perplexity's, which are over tokens.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .statistics import Estimate, as_perplexity, error_over_chunks, mean_over_chunks

ONE_DOMAIN = "text"
"""The domain of every chunk of a text that is not divided."""
_TELLING_MARGIN = 0.25  # of the KL divergence; the default text gives about 0.1


class ChunkScores(NamedTuple):
    """A figure for each scored token of one chunk."""

    divergence: np.ndarray
    agreement: np.ndarray
    log_loss: np.ndarray
    baseline_log_loss: np.ndarray


@dataclass(frozen=True)
class DomainQuality:
    """The KL divergence on one kind of text."""

    name: str
    tokens: int
    kl_divergence: float
    kl_divergence_error: float
    by_chunk: tuple[float, ...]
    """The KL divergence of each chunk."""


@dataclass(frozen=True)
class Quality:
    """How close a model is to its baseline. Each `_error` is one standard error, over chunks."""

    tokens: int
    perplexity: float
    perplexity_error: float
    baseline_perplexity: float
    baseline_perplexity_error: float
    kl_divergence: float
    kl_divergence_error: float
    top_1_agreement: float
    top_1_agreement_error: float
    kl_divergence_99_9: float = math.nan
    """The 99.9th percentile over tokens, which shows rare but large departures."""
    domains: tuple[DomainQuality, ...] = ()

    @property
    def chunks(self) -> int:
        return sum(len(domain.by_chunk) for domain in self.domains)


@dataclass(frozen=True)
class PairedDifference:
    """One model's KL divergence less another's, taken chunk by chunk."""

    kl_divergence: float
    kl_divergence_error: float
    within_noise: bool
    """True if its 95% confidence interval holds zero."""
    too_short: bool
    """True if that interval also holds large differences, so that only more text can tell."""


def quality_of(scores: Sequence[ChunkScores], domains: Sequence[str] = ()) -> Quality:
    """Sum up the scores of some chunks. `domains` begins with the domain of each."""
    labels = np.array(domains[: len(scores)] or [ONE_DOMAIN] * len(scores))
    divergence, agreement, log_loss, their_log_loss = np.array(scores).transpose(1, 0, 2)
    by_domain = {name: divergence[labels == name] for name in dict.fromkeys(labels.tolist())}
    return Quality(
        divergence.size,
        *as_perplexity(mean_over_chunks(log_loss, labels)),
        *as_perplexity(mean_over_chunks(their_log_loss, labels)),
        *mean_over_chunks(divergence, labels),
        *mean_over_chunks(agreement, labels),
        kl_divergence_99_9=float(np.percentile(divergence, 99.9)),
        domains=tuple(
            DomainQuality(name, rows.size, *mean_over_chunks(rows), tuple(rows.mean(1).tolist()))
            for name, rows in by_domain.items()
        ),
    )


def paired_difference(first: Quality, second: Quality) -> PairedDifference:
    """Subtract the second model's KL divergence from the first's, on the same chunks.

    A chunk that is hard for one is hard for both, so this is surer than their own errors suggest.
    """
    from scipy.special import stdtrit  # it is slow to import

    pairs = zip(first.domains, second.domains, strict=True)
    groups = [np.subtract(ours.by_chunk, theirs.by_chunk) for ours, theirs in pairs]
    mean, (error, freedom) = float(np.concatenate(groups).mean()), error_over_chunks(groups)
    if not freedom:
        unpaired = math.hypot(first.kl_divergence_error, second.kl_divergence_error)
        return PairedDifference(mean, unpaired, within_noise=True, too_short=True)
    margin = float(stdtrit(freedom, 0.975) * error)
    is_wide = margin > _TELLING_MARGIN * max(first.kl_divergence, second.kl_divergence, 0)
    return PairedDifference(mean, error, abs(mean) <= margin, abs(mean) <= margin and is_wide)


def divergence_of(quality: Quality | DomainQuality) -> Estimate:
    """Return a KL divergence with its error."""
    return Estimate(quality.kl_divergence, quality.kl_divergence_error)
