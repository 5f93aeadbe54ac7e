"""Sequences of token ids, in the compact form that the engine keeps them in."""

from array import array
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

Tokens: TypeAlias = "array[int]"


def token_array(tokens: Iterable[int] = ()) -> Tokens:
    return array("i", tokens)


def shared_length(first: Tokens, second: Tokens) -> int:
    if not (size := min(len(first), len(second))):
        return 0
    differs = np.frombuffer(first, np.intc, size) != np.frombuffer(second, np.intc, size)
    at = int(differs.argmax())
    return at if differs[at] else size
