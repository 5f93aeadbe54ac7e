"""Decode a GGUF array of strings a stretch at a time. A vocabulary has half a million of them."""

import numpy as np

_STRETCH = 1 << 18


def leading_strings(data: bytes, position: int, most: int) -> tuple[list[str], int]:
    """As many strings from `position` as can be told apart at a glance, and where they end.

    A string follows the zeros that end its 8-byte length. That guess is checked against the
    lengths, and this stops before the first string that is empty, huge or cut off, or has a zero.
    """
    stretch = np.frombuffer(data, np.uint8, min(_STRETCH, len(data) - position), position)
    is_zero = stretch == 0
    starts = 8 + np.flatnonzero(is_zero[6:-2] & is_zero[7:-1] & ~is_zero[8:])[:most]
    if not starts.size:
        return [], position
    lengths = np.ndarray(len(stretch) - 7, "<u8", stretch, strides=(1,))[starts - 8]
    ends = starts + lengths.clip(max=_STRETCH).astype(np.int64)
    is_sound = (starts == np.append(8, ends[:-1] + 8)) & (ends <= len(stretch))
    count = len(starts) if is_sound.all() else int(is_sound.argmin())
    if not count:
        return [], position
    # The last byte of each length stays, as a separator.
    kept = np.ones(ends[count - 1], bool)
    for back in range(2, 9):
        kept[starts[:count] - back] = False
    joined = stretch[: len(kept)][kept].tobytes().decode("utf-8", "surrogateescape")
    texts = joined.split("\0")[1:]
    return (texts, position + len(kept)) if len(texts) == count else ([], position)
