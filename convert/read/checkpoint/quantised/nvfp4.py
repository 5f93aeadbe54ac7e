"""NVFP4: floats of 4 bits, an FP8 scale for each 16 of them, and an F32 scale for the matrix.

ModelOpt and compressed-tensors store the same bits under other names. The first multiplies by the
matrix's scale, and the second divides by it.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gguf import GGMLQuantizationType

from .....report import DamagedError
from .....storage.tensor import LazyTensor, PackedRows
from ..stored import CheckpointTensor
from .parts import WIDE, WeightParts, as_floats, byte_values

_GROUP, _GGML_BLOCK = 16, 64
_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
_VALUES = np.r_[_MAGNITUDES, -_MAGNITUDES]
# Each byte's two weights as one item, so that one lookup gives both. The low bits come first.
_PAIRS = np.c_[np.tile(_VALUES, 16), np.repeat(_VALUES, 16)].view(np.uint64).ravel()
_NAN, _MINUS_ZERO = 0x7F, 0x80


@dataclass(frozen=True)
class _Nvfp4Matrix:
    origin: str
    codes: CheckpointTensor
    scales: CheckpointTensor
    outer: LazyTensor
    """The second scale. Stacked or fused matrices may each have their own."""
    divides: bool

    @cached_property
    def _outer(self) -> np.ndarray:
        return self.outer.whole().reshape(-1, 1)

    def decoded(self, start: int, stop: int) -> np.ndarray:
        scales = byte_values("F8_E4M3").take(self.scales.read(start, stop))
        share = math.prod(self.codes.shape[:-1]) // len(self._outer)
        outer = self._outer[np.arange(start, stop) // share]
        rows = _PAIRS.take(self.codes.read(start, stop)).view(np.float32)
        with np.errstate(all="ignore"):  # the encoder refuses what is not finite
            scales = scales / outer if self.divides else scales * outer
            rows.reshape(*scales.shape, -1)[...] *= scales[..., None]
        return rows

    def factors(self, start: int, stop: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.repeat(1 / self._outer if self.divides else self._outer, stop - start, axis=0)

    def blocks(self, start: int, stop: int) -> np.ndarray:
        """ggml has four scales and then their weights. A byte pairs weight n with weight n + 8."""
        scales = self.scales.read(start, stop)
        if ((scales >= _NAN) & (scales != _MINUS_ZERO)).any():  # ggml would read another number
            raise DamagedError(f"The tensor {self.origin} has a scale that is negative or a NaN.")
        # Each half of a group is four bytes. This gives each of its weights a byte.
        halves = self.codes.read(start, stop).view("<u4").astype("<u8")
        halves = (halves | halves << 16) & 0x0000FFFF0000FFFF
        halves = (halves | halves << 8) & 0x00FF00FF00FF00FF
        halves = (halves | halves << 4) & 0x0F0F0F0F0F0F0F0F
        codes = (halves[:, ::2] | halves[:, 1::2] << 4).view(np.uint8)
        blocks = np.c_[(scales & 0x7F).reshape(-1, 4), codes.reshape(-1, _GGML_BLOCK // 2)]
        return blocks.reshape(stop - start, -1)


def read_nvfp4(parts: WeightParts, *, rounds_inputs: bool) -> LazyTensor:
    """Return an NVFP4 weight, in ModelOpt's layout or in that of compressed-tensors."""
    divides = "_packed" in parts
    codes = parts.take("_packed" if divides else "", "U8")
    scales = parts.take("_scale", "F8_E4M3")
    outer = parts.take("_global_scale" if divides else "_scale_2", *WIDE)
    if len(codes.shape) < 2 or not all((*codes.shape, *scales.shape, *outer.shape)):
        raise parts.misfit(codes, scales, outer)
    shape, count = (*codes.shape[:-1], 2 * codes.shape[-1]), math.prod(outer.shape)
    matrices = math.prod(shape[:-2])
    fits = scales.shape[:-1] == shape[:-1] and shape[-1] % scales.shape[-1] == 0
    if not (fits and count in (1, matrices, 2 * matrices) and math.prod(shape[:-1]) % count == 0):
        raise parts.misfit(codes, scales, outer)
    matrix = _Nvfp4Matrix(parts.origin, codes, scales, as_floats(parts.origin, outer), divides)
    read = matrix.decoded
    if count == 1 and shape[-1] == _GROUP * scales.shape[-1] and shape[-1] % _GGML_BLOCK == 0:
        blocks = {GGMLQuantizationType.NVFP4: matrix.blocks}
        read = PackedRows(read, blocks, factors=matrix.factors, rounds_inputs=rounds_inputs)
    return LazyTensor(
        origin=parts.origin,
        shape=shape,
        read=read,
        precision=GGMLQuantizationType.BF16,
        extents=(codes.extent,),
        side_extents=(outer.extent, scales.extent),
        quantised_as="NVFP4",
    )
