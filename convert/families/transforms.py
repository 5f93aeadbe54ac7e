"""Rearrangements of lazy tensors. Each reads only about as many rows as it is asked for."""

from dataclasses import replace

import numpy as np

from ..checkpoint.tensor import LazyTensor


def reorder_heads(tensor: LazyTensor, order: np.ndarray) -> LazyTensor:
    """Put each head's outputs in `order`: a matrix's rows, or a bias's elements."""
    size = len(order)

    def read_bias(start: int, stop: int) -> np.ndarray:
        return tensor.read(start, stop).reshape(-1, size)[:, order].reshape(1, -1)

    def read_matrix(start: int, stop: int) -> np.ndarray:
        first, last = start - start % size, stop + -stop % size
        wanted = np.arange(start - first, stop - first)
        return tensor.read(first, last)[wanted - wanted % size + order[wanted % size]]

    return replace(tensor, read=read_bias if len(tensor.shape) == 1 else read_matrix)


def interleave_halves(tensor: LazyTensor, head_size: int) -> LazyTensor:
    """transformers rotates a head's first half with its second, and llama.cpp neighbours."""
    return reorder_heads(tensor, np.arange(head_size).reshape(2, -1).T.ravel())
