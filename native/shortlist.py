"""Find the few tokens that top-k can keep, so that the sampler need not sort a whole vocabulary."""

import math
from functools import cache

import numpy as np

_GROUPS = 1024
_ROWS = 16
_SPARE = 2  # look at twice as many tokens when a mask may forbid some
_FEW = 8192  # this many allowed tokens are quick to sample from without a shortlist


def shortlist(
    logits: np.ndarray, count: int | None, allowed: np.ndarray | None
) -> np.ndarray | None:
    """Return sorted allowed ids that include the `count` likeliest. None stands for every id."""
    is_narrow = count and count * _SPARE <= _GROUPS and logits.size >= _ROWS * _GROUPS
    if count and is_narrow and (allowed is None or np.count_nonzero(allowed) > _FEW):
        ids = _at_least(logits, count if allowed is None else count * _SPARE)
        ids = ids if allowed is None else ids[allowed[ids]]
        if ids.size >= count:
            return ids
    return None if allowed is None else allowed.nonzero()[0]


def _at_least(logits: np.ndarray, count: int) -> np.ndarray:
    """Ids that include those of the `count` highest logits.

    The logits are split into groups. If `count` groups reach some height, at least `count` logits
    do, so that height is a safe threshold. Only the first reduction reads every logit.
    """
    starts = _row_starts(logits.size)
    columns = np.maximum.reduce(logits.reshape(len(starts), -1))
    groups = np.maximum.reduce(columns[: columns.size // _GROUPS * _GROUPS].reshape(-1, _GROUPS))
    groups.partition(-count)
    height = groups[-count]
    ids = (starts + (columns >= height).nonzero()[0]).ravel()
    return ids[logits[ids] >= height]


@cache
def _row_starts(size: int) -> np.ndarray:
    return np.arange(0, size, size // math.gcd(size, _ROWS))[:, None]
