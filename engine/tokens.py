"""Sequences of token ids, in the compact form that the engine keeps them in.

An image's rows are negative ids that are drawn from its hash, so the cache compares images as it
does text. An even one takes no position of its own, as most do under M-RoPE.
"""

import hashlib
from array import array
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

Tokens: TypeAlias = "array[int]"


def token_array(tokens: Iterable[int] = ()) -> Tokens:
    """Return ids as a compact array."""
    return array("i", tokens)


def shared_length(first: Tokens, second: Tokens) -> int:
    """Count the tokens that two sequences both begin with."""
    if not (size := min(len(first), len(second))):
        return 0
    differs = np.frombuffer(first, np.intc, size) != np.frombuffer(second, np.intc, size)
    at = int(differs.argmax())
    return at if differs[at] else size


def image_ids(seed: bytes, rows: int, positions: int) -> list[int]:
    """Draw a negative id for each row of an image. The first `positions` of them are odd."""
    words = np.frombuffer(hashlib.shake_256(seed).digest(4 * rows), "<i4")
    return ((words | np.int32(-(2**31))) & ~1 | (np.arange(rows) < positions)).tolist()


def position_at(tokens: Tokens, index: int) -> int:
    """Return the position of the token at `index`, which must not be inside an image."""
    before = np.frombuffer(tokens, np.intc, index) if index else np.zeros(1, np.intc)
    return index - (int(np.count_nonzero(before[before < 0] & 1 == 0)) if before.min() < 0 else 0)


def before_image(tokens: Tokens, length: int) -> int:
    """Shorten a prefix until it ends with text, since an image can only be cut out whole."""
    while length and tokens[length - 1] < 0:
        length -= 1
    return length


def past_image(tokens: Tokens, length: int) -> int:
    """Lengthen a prefix until it ends with text."""
    while 0 < length < len(tokens) and tokens[length - 1] < 0:
        length += 1
    return length
