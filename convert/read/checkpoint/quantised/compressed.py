"""Integer weights as compressed-tensors stores them: packed into words, or one to a byte."""

import math
from functools import partial

import numpy as np

from .....storage.tensor import LazyTensor, Read
from ..stored import CheckpointTensor
from .grid import BlockGrid, fit_grid
from .integers import WORD, IntegerMatrix, unpack, unpack_down
from .parts import WIDE, WeightParts
from .settings import Quantisation


def read_int8(parts: WeightParts, settings: Quantisation) -> LazyTensor:
    """Return a weight that has a byte for each integer. ModelOpt's INT8 is stored so too."""
    codes = parts.take("", "I8")
    return _weight(parts, settings, codes, codes.shape, 8, codes.read)


def read_packed(parts: WeightParts, settings: Quantisation) -> LazyTensor:
    """Return a weight whose integers are packed along each row."""
    words = parts.take("_packed", "I32")
    bits, width = _bits_and_width(parts, settings, words)

    def read(start: int, stop: int) -> np.ndarray:
        return unpack(words.read(start, stop), bits)[:, :width]

    return _weight(parts, settings, words, (*words.shape[:-1], width), bits, read)


def _bits_and_width(
    parts: WeightParts, settings: Quantisation, words: CheckpointTensor
) -> tuple[int, int]:
    """Find which of the config's schemes a weight has.

    The shapes nearly always settle it, which saves a read, or a request, for each weight.
    """
    stated = parts.take("_shape", "I64", "I32")
    scales = parts.unused.get(f"{parts.stem}_scale", words)
    if len(words.shape) < 2 or stated.shape != (len(words.shape),) or not scales.shape:
        raise parts.misfit(words, scales, stated)
    length, groups = words.shape[-1], scales.shape[-1]
    widths = {
        bits: length * WORD // bits
        for bits, group in settings.integers
        if groups == (-(-(length * WORD // bits) // group) if group else 1)
    }
    if len(widths) != 1 or any(width % WORD for width in widths.values()):
        width = int(stated.read(0, 1)[0, -1])
        widths = {
            bits: width for bits, _ in settings.integers if -(-width * bits // WORD) == length
        }
    if len(widths) != 1:
        raise parts.misfit(words, scales)
    return widths.popitem()


def _weight(
    parts: WeightParts,
    settings: Quantisation,
    codes: CheckpointTensor,
    shape: tuple[int, ...],
    bits: int,
    read: Read,
) -> LazyTensor:
    stored = parts.take("_scale", *WIDE)
    if len(shape) < 2 or not all(shape):
        raise parts.misfit(codes, stored)
    scales = fit_grid(parts, codes, shape, stored, settings.blocks)
    zeros = parts.take("_zero_point", "I32", "I8") if "_zero_point" in parts else None
    # Releases before 0.21 could keep GPTQ's order of the columns, and wrote -1 if there was none.
    order = parts.take("_g_idx", "I32") if "_g_idx" in parts else None
    if order and order.shape != shape[-1:]:
        raise parts.misfit(codes, order)

    def group_of() -> np.ndarray | None:
        return groups if order and (groups := order.read(0, 1)[0]).min() != -1 else None

    return IntegerMatrix(
        origin=parts.origin,
        shape=shape,
        bits=bits,
        group=scales.block[1],
        codes=read,
        scales=scales.read,
        scale_type=stored.dtype,
        zeros=zeros and _zero_points(parts, codes, shape, bits, scales, zeros),
        group_of=group_of,
        is_symmetric=zeros is None,
        is_in_order=order is None,
    ).lazy(codes, stored, zeros, order)


def _zero_points(
    parts: WeightParts,
    codes: CheckpointTensor,
    shape: tuple[int, ...],
    bits: int,
    scales: BlockGrid,
    zeros: CheckpointTensor,
) -> Read:
    if zeros.dtype == "I8" and math.prod(zeros.shape) == scales.numbers.weights:
        return fit_grid(parts, codes, shape, zeros, [scales.block]).read
    height = math.prod(shape[:-1])
    is_whole = len(shape) == 2 or shape[-2] % WORD == 0  # no word spans two experts
    expected = (*shape[:-2], -(-shape[-2] * bits // WORD), scales.across)
    if zeros.dtype != "I32" or zeros.shape != expected or not is_whole:
        raise parts.misfit(codes, zeros)
    return partial(unpack_down, zeros.read, bits, height)
