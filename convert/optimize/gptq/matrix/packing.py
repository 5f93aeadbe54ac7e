"""Lay rounded weights out as ggml's blocks. Each function gives one type's parts, in order."""

from functools import reduce
from typing import NamedTuple

import numpy as np

Parts = list[np.ndarray]


class Blocks(NamedTuple):
    """The fields of some blocks. Each array has a row for each block."""

    codes: np.ndarray
    """The index of each weight's level, or of each point of a grid."""
    signs: np.ndarray
    """For a grid: a byte for every eight weights."""
    unit: np.ndarray
    scales: np.ndarray
    """Each group's scale is a multiple of the F16 `unit`. This is the multiple's index."""
    offset_unit: np.ndarray
    offsets: np.ndarray


def joined(parts: Parts) -> np.ndarray:
    """Join the parts of each block into its bytes."""
    return np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts], axis=-1)


def _bits(values: np.ndarray, count: int, first: int = 0, run: int = 1) -> np.ndarray:
    """Byte i of each `run` takes `count` bits, from bit `first`, of values i, i + run and so on."""
    fields = (values >> first).astype(np.uint8) & ((1 << count) - 1)
    fields = fields.reshape(len(values), -1, 8 // count, run)
    shifted = [fields[:, :, n] << n * count for n in range(8 // count)]
    return reduce(np.bitwise_or, shifted).reshape(len(values), -1)


def q4_0(b: Blocks) -> Parts:
    """Lay out ggml's `block_q4_0`, or `block_iq4_nl`, which is the same."""
    return [b.unit, _bits(b.codes, 4, run=16)]


def q4_1(b: Blocks) -> Parts:
    """Lay out ggml's `block_q4_1`."""
    return [b.unit, -b.offset_unit, _bits(b.codes, 4, run=16)]


def q5_0(b: Blocks) -> Parts:
    """Lay out ggml's `block_q5_0`."""
    return [b.unit, _bits(b.codes, 1, 4), _bits(b.codes, 4, run=16)]


def q5_1(b: Blocks) -> Parts:
    """Lay out ggml's `block_q5_1`."""
    return [b.unit, -b.offset_unit, _bits(b.codes, 1, 4), _bits(b.codes, 4, run=16)]


def q2_k(b: Blocks) -> Parts:
    """Lay out ggml's `block_q2_K`."""
    return [b.scales | b.offsets << 4, _bits(b.codes, 2, run=32), b.unit, b.offset_unit]


def q3_k(b: Blocks) -> Parts:
    """Lay out ggml's `block_q3_K`."""
    codes = [_bits(b.codes, 1, 2, run=32), _bits(b.codes, 2, run=32)]
    return [*codes, _bits(b.scales, 4, run=8), _bits(b.scales, 2, 4, run=4), b.unit]


def q4_k(b: Blocks) -> Parts:
    """Lay out ggml's `block_q4_K`."""
    return [*_six_bit_scales(b), _bits(b.codes, 4, run=32)]


def q5_k(b: Blocks) -> Parts:
    """Lay out ggml's `block_q5_K`."""
    return [*_six_bit_scales(b), _bits(b.codes, 1, 4, run=32), _bits(b.codes, 4, run=32)]


def _six_bit_scales(b: Blocks) -> Parts:
    whole = [each[:, :4] | each[:, 4:] >> 4 << 6 for each in (b.scales, b.offsets)]
    return [b.unit, b.offset_unit, *whole, b.scales[:, 4:] & 15 | b.offsets[:, 4:] << 4]


def q6_k(b: Blocks) -> Parts:
    """Lay out ggml's `block_q6_K`."""
    return [_bits(b.codes, 4, run=64), _bits(b.codes, 2, 4, run=32), b.scales ^ 128, b.unit]


def iq4_xs(b: Blocks) -> Parts:
    """Lay out ggml's `block_iq4_xs`."""
    return [b.unit, _bits(b.scales, 2, 4), _bits(b.scales, 4), _bits(b.codes, 4, run=16)]


def iq2_xxs(b: Blocks) -> Parts:
    """Lay out ggml's `block_iq2_xxs`."""
    groups = joined([_bits(b.codes, 8).reshape(-1, 8, 4), _signs_and_scale(b)[..., None]])
    return [b.unit, groups.reshape(len(groups), -1)]


def iq2_xs(b: Blocks) -> Parts:
    """Lay out ggml's `block_iq2_xs`."""
    return [b.unit, b.codes | b.signs.astype("<u2") << 9, _bits(b.scales, 4)]


def iq2_s(b: Blocks) -> Parts:
    """Lay out ggml's `block_iq2_s`."""
    return [b.unit, _bits(b.codes, 8), b.signs, _bits(b.codes, 2, 8), _bits(b.scales, 4)]


def iq3_xxs(b: Blocks) -> Parts:
    """Lay out ggml's `block_iq3_xxs`."""
    return [b.unit, _bits(b.codes, 8), _signs_and_scale(b)]


def iq3_s(b: Blocks) -> Parts:
    """Lay out ggml's `block_iq3_s`."""
    return [b.unit, _bits(b.codes, 8), _bits(b.codes, 1, 8), b.signs, _bits(b.scales, 4)]


def _signs_and_scale(b: Blocks) -> np.ndarray:
    """A word for each group: four times seven signs, and the scale above them."""
    signs = (b.signs & 127).astype("<u4").reshape(-1, 8, 4)
    return sum(signs[..., n] << 7 * n for n in range(4)) | b.scales.astype("<u4") << 28
