"""The types that can be rounded with feedback: how each is built, and which scales to try."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np
from gguf import GGMLQuantizationType

from . import packing
from .codebooks import Codebook, Grid, Levels

FARTHEST_MOVE = 0.25
"""To mend earlier layers' errors, a row moves by at most this share of its length."""
VERSION_KEY = "glmtool.gptq.version"
"""A GGUF with this key was rounded with feedback."""

ROUTER = "ffn_gate_inp.weight"
"""A tensor whose name ends so is not rounded, but moves like the others."""

Pack = Callable[[packing.Blocks], packing.Parts]


@dataclass(frozen=True)
class BlockFormat:
    """How one type stores its weights.

    A weight is level * scale - offset. A group of columns shares its scale and its offset.
    """

    codebook: Codebook
    group: int
    pack: Pack
    stretches: np.ndarray
    """The scales to try, as factors of the one that just spans the group's weights."""
    shifts: np.ndarray | None = None
    """The offsets to try, in steps from the one that centres the levels. None if it has none."""
    _: KW_ONLY
    multiples: range = range(0)
    """What a group's scale may be, in its block's unit. Empty if each scale is an F16."""
    unit_gain: float = 1
    """A reader multiplies the stored unit by this."""


def _span(first: float, last: float, count: int) -> np.ndarray:
    return np.linspace(first, last, count).astype(np.float32)


def _signed(bits: int) -> range:
    return range(-(1 << bits - 1), 1 << bits - 1)


def _symmetric(bits: int) -> Levels:
    return Levels(tuple(_signed(bits)))


def _affine(bits: int) -> Levels:
    return Levels(tuple(range(1 << bits)))


_Type = GGMLQuantizationType
_UNEVEN = Levels((-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113))
_EITHER_SIGN = np.append(_span(0.88, 1.25, 16), _span(-1.4, -0.95, 16))
_FOUR_BITS = _span(0.92, 1.1, 8), _span(-0.5, 0.5, 8)
_FIVE_BITS = _span(0.96, 1.07, 8), _span(-0.75, 0.75, 7)
_TWO_BITS = _span(0.7, 1.05, 6), _span(-0.4, 0.4, 6)


def _on_grid(grid: Grid, group: int, pack: Pack, unit_gain: float) -> BlockFormat:
    stretches = _span(0.6, 1.15, 7) if grid.type.name.startswith("IQ2") else _span(0.8, 1.25, 7)
    return BlockFormat(grid, group, pack, stretches, multiples=range(1, 32, 2), unit_gain=unit_gain)


FORMATS = {
    _Type.Q4_0: BlockFormat(_symmetric(4), 32, packing.q4_0, _span(0.85, 1.2, 32)),
    _Type.Q5_0: BlockFormat(_symmetric(5), 32, packing.q5_0, _span(0.92, 1.2, 32)),
    _Type.Q4_1: BlockFormat(_affine(4), 32, packing.q4_1, *_FOUR_BITS),
    _Type.Q5_1: BlockFormat(_affine(5), 32, packing.q5_1, *_FIVE_BITS),
    _Type.Q2_K: BlockFormat(_affine(2), 16, packing.q2_k, *_TWO_BITS, multiples=range(16)),
    _Type.Q3_K: BlockFormat(
        _symmetric(3), 16, packing.q3_k, _span(0.7, 1.35, 20), multiples=_signed(6)
    ),
    _Type.Q4_K: BlockFormat(_affine(4), 32, packing.q4_k, *_FOUR_BITS, multiples=range(64)),
    _Type.Q5_K: BlockFormat(_affine(5), 32, packing.q5_k, *_FIVE_BITS, multiples=range(64)),
    _Type.Q6_K: BlockFormat(
        _symmetric(6), 16, packing.q6_k, _span(0.96, 1.2, 24), multiples=_signed(8)
    ),
    _Type.IQ4_NL: BlockFormat(_UNEVEN, 32, packing.q4_0, _EITHER_SIGN),
    _Type.IQ4_XS: BlockFormat(_UNEVEN, 32, packing.iq4_xs, _EITHER_SIGN, multiples=_signed(6)),
    _Type.IQ2_XXS: _on_grid(Grid(_Type.IQ2_XXS, has_even_signs=True), 32, packing.iq2_xxs, 1 / 8),
    _Type.IQ2_XS: _on_grid(Grid(_Type.IQ2_XS, has_even_signs=True), 16, packing.iq2_xs, 1 / 8),
    _Type.IQ2_S: _on_grid(Grid(_Type.IQ2_S), 16, packing.iq2_s, 1 / 8),
    _Type.IQ3_XXS: _on_grid(Grid(_Type.IQ3_XXS, has_even_signs=True), 32, packing.iq3_xxs, 1 / 4),
    _Type.IQ3_S: _on_grid(Grid(_Type.IQ3_S), 32, packing.iq3_s, 1),
}
