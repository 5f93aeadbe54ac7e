"""Keep ggml's quantisers from two faults that zeros cause."""

import numpy as np
from gguf import GGMLQuantizationType

from ..native.rows import from_float32

_SMALLEST_GROUP = 16  # of weights that share a scale
_TINY = np.float32(1e-30)  # its square is 0, so it changes no other group's fit
_IQ3_S_FIELDS = (slice(2, 66), slice(66, 74), slice(74, 106))  # indices, their ninth bits, signs


def without_empty_groups(importance: np.ndarray) -> np.ndarray:
    """Give the least importance to each group of columns that has none at all.

    ggml would store those weights as zeros, although another text may use their inputs.
    """
    if importance.size % _SMALLEST_GROUP or importance.all():
        return importance
    is_seen = importance.reshape(-1, _SMALLEST_GROUP).any(axis=1).repeat(_SMALLEST_GROUP)
    least = importance[importance > 0].min() if is_seen.any() else np.float32(1)
    return np.where(is_seen, importance, least)


def iq3_s_by_ggml(rows: np.ndarray, importance: np.ndarray | None) -> np.ndarray:
    """Encode F32 rows as IQ3_S, with every group in its place.

    ggml skips a group of 32 zeros without stepping past its bytes, so the rest of the block lands
    too early. It is given tiny weights there instead, and their bytes are then cleared.
    """
    groups = rows.reshape(-1, 8, 32)
    is_empty = ~groups.any(axis=2) & groups.any(axis=(1, 2), keepdims=True).reshape(-1, 1)
    filled = np.where(is_empty.reshape(-1, 8, 1), _TINY, groups).reshape(rows.shape)
    blocks = from_float32(filled, GGMLQuantizationType.IQ3_S, importance).reshape(len(groups), -1)
    for field in _IQ3_S_FIELDS:
        blocks[:, field] *= ~is_empty.repeat((field.stop - field.start) // 8, axis=1)
    return blocks.ravel()
