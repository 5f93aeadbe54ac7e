"""Rearrangements of lazy tensors. Each reads only about as many rows as it is asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from .....storage.tensor import LazyTensor, Read, rearranged


def reorder_heads(tensor: LazyTensor, order: np.ndarray) -> LazyTensor:
    """Put each head's outputs in `order`: a matrix's rows, or a bias's elements."""
    size = len(order)

    def read_bias(start: int, stop: int) -> np.ndarray:
        return tensor.read(start, stop).reshape(-1, size)[:, order].reshape(1, -1)

    def move(reads: Sequence[Read], start: int, stop: int) -> np.ndarray:
        first, last = start - start % size, stop + -stop % size
        wanted = np.arange(start - first, stop - first)
        return reads[0](first, last)[wanted - wanted % size + order[wanted % size]]

    is_bias = len(tensor.shape) == 1
    return replace(tensor, read=read_bias if is_bias else rearranged(move, tensor.read))


def halves_to_pairs(head_size: int, rotated: int) -> np.ndarray:
    """The order that interleaves the two halves of a head's last `rotated` outputs."""
    kept = head_size - rotated
    return np.r_[:kept, np.arange(kept, head_size).reshape(2, -1).T.ravel()]


def pairs_to_halves(head_size: int, rotated: int) -> np.ndarray:
    """The order that puts a head's first `rotated` outputs as the even ones, then the odd."""
    return np.r_[0:rotated:2, 1:rotated:2, rotated:head_size]


def stack(tensors: Sequence[LazyTensor]) -> LazyTensor:
    """Join matrices of one shape into one tensor of three dimensions."""
    if len({tensor.type for tensor in tensors}) > 1:  # an adapter may change only some
        tensors = [tensor.derive(tensor.read_float32) for tensor in tensors]
    first = tensors[0]

    def move(reads: Sequence[Read], start: int, stop: int) -> np.ndarray:
        runs = _runs(start, stop, first.rows)
        return _joined([reads[index](begin, end) for index, begin, end in runs])

    read = rearranged(move, *(tensor.read for tensor in tensors))
    origin = f"{first.origin}, or a sibling of it,"
    extents = tuple(dict.fromkeys(extent for tensor in tensors for extent in tensor.all_extents))
    shape = (len(tensors), *first.shape)
    return replace(first, origin=origin, shape=shape, read=read, extents=extents, side_extents=())


def part_of_each(
    tensor: LazyTensor, group: int, first: int, shape: tuple[int, ...], count: int
) -> LazyTensor:
    """`count` rows from row `first` of each `group` rows, such as the keys of each head."""

    def move(reads: Sequence[Read], start: int, stop: int) -> np.ndarray:
        runs = [(n * group + first, begin, end) for n, begin, end in _runs(start, stop, count)]
        return _joined([reads[0](row + begin, row + end) for row, begin, end in runs])

    return replace(tensor, shape=shape, read=rearranged(move, tensor.read))


def transpose_each(tensor: LazyTensor) -> LazyTensor:
    """Transpose each matrix of a stack."""
    count, height, width = tensor.shape

    def read(start: int, stop: int) -> np.ndarray:
        runs = _runs(start, stop, width)
        return _joined([tensor.read(n * height, (n + 1) * height).T[b:e] for n, b, e in runs])

    return replace(tensor, shape=(count, width, height), read=read)


def exact(tensor: LazyTensor) -> LazyTensor:
    """Mark a tensor that stays F32 in a file of any type."""
    return replace(tensor, exact=True)


def _runs(start: int, stop: int, size: int) -> Iterator[tuple[int, int, int]]:
    """A range of rows, cut at each multiple of `size`: (which piece, start in it, stop in it)."""
    for index in range(start // size, -(-stop // size)):
        yield index, max(start - index * size, 0), min(stop - index * size, size)


def _joined(pieces: list[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
