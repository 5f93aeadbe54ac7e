"""Profile what each matrix is multiplied by, so that a type's error can be weighted by it."""

import numpy as np

from ..distortion import INPUT_BLOCKS, InputProfile

# A sequence's first token has inputs thousands of times the others', and would hide them all.
_MOST_OVER_MEDIAN = 10


def input_profile(inputs: np.ndarray) -> InputProfile:
    """Profile a matrix's inputs, which have a row each. The experts of one tensor share theirs."""
    squares = np.square(inputs, dtype=np.float64)
    energies = squares.sum(axis=1, keepdims=True)
    if limit := _MOST_OVER_MEDIAN * np.median(energies):
        squares *= limit / np.maximum(energies, limit)
    peaks = {
        block: squares.reshape(len(squares), -1, block).max(axis=2).mean(axis=0)
        for block in INPUT_BLOCKS
        if squares.shape[1] % block == 0
    }
    return InputProfile(squares.mean(axis=0), peaks)
