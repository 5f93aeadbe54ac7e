"""The model's own log-probabilities, before any bias, penalty, temperature or grammar."""

from typing import NamedTuple, SupportsFloat

import numpy as np


class Score(NamedTuple):
    """A token's log-probability, and those of the likeliest tokens in its place."""

    token: int
    logprob: float
    likeliest: tuple[tuple[int, float], ...]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Turn logits into log-probabilities."""
    shifted = logits - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def score(logprobs: np.ndarray, token: int, alternatives: int) -> Score:
    """Return a token's score, with this many of the likeliest tokens."""
    count = min(alternatives, logprobs.size)
    ids = np.argpartition(logprobs, -count)[-count:].tolist() if count else []
    pairs = sorted(((id, _finite(logprobs[id])) for id in ids), key=lambda pair: -pair[1])
    return Score(token, _finite(logprobs[token]), tuple(pairs))


def _finite(logprob: SupportsFloat) -> float:
    return max(float(logprob), -9999.0)  # as in OpenAI's API, since JSON has no infinity
