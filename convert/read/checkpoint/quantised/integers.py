"""Weights that are an integer, less a zero point, times a scale. Several formats store these."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from gguf import GGMLQuantizationType

from .....quant.encode import require_encodable
from .....report import DamagedError, InputError
from .....storage.tensor import LazyTensor, PackedRows, Read
from ..stored import CheckpointTensor
from .grid import spread

WORD = 32
"""The bits in each of the words that integers are packed into."""
_GGML_BLOCK = 32


@dataclass(frozen=True, kw_only=True)
class IntegerMatrix:
    """How to read a matrix's parts. Each `Read` takes a range of the matrix's rows."""

    origin: str
    shape: tuple[int, ...]
    bits: int
    group: int
    """How many of a row's weights share a scale."""
    codes: Read
    """Gives int8 whose range is centred on 0, such as -8 to 7."""
    scales: Read
    """Gives an F32 for each group."""
    scale_type: str
    zeros: Read | None = None
    """Gives a number for each group, centred as the codes are."""
    group_of: Callable[[], np.ndarray | None] = lambda: None
    """Returns each column's group, or None if the groups are in order."""
    is_symmetric: bool
    """True if every zero point is said to be 0."""
    is_in_order: bool = True
    """True if each group's columns are said to be side by side."""

    def lazy(self, codes: CheckpointTensor, *others: CheckpointTensor | None) -> LazyTensor:
        """Make a lazy tensor of it, given where its parts are stored."""
        width, kinds = self.shape[-1], []
        in_blocks = width % _GGML_BLOCK == 0 and min(self.group, width) % _GGML_BLOCK == 0
        if in_blocks and self.is_in_order:
            kinds += [GGMLQuantizationType.Q4_0] * (self.is_symmetric and self.bits <= 4)
            kinds += [GGMLQuantizationType.Q8_0] * (self.is_symmetric or self.bits < 8)
        blocks = {kind: partial(self._blocks, kind) for kind in kinds}
        packed = PackedRows(self._decoded, blocks, is_exact=self.scale_type != "F32")
        is_f16 = self.scale_type == "F16"
        return LazyTensor(
            origin=self.origin,
            shape=self.shape,
            read=packed if blocks else self._decoded,
            precision=GGMLQuantizationType.F16 if is_f16 else GGMLQuantizationType.BF16,
            extents=(codes.extent,),
            side_extents=tuple(part.extent for part in others if part),
            quantised_as=f"INT{self.bits}",
        )

    def _decoded(self, start: int, stop: int) -> np.ndarray:
        rows, groups = self.codes(start, stop).astype(np.float32), self.group_of()

        def by_column(numbers: np.ndarray) -> np.ndarray:
            if groups is None:
                return spread(numbers, self.group, self.shape[-1])
            if not 0 <= groups.min() <= groups.max() < numbers.shape[1]:
                raise DamagedError(f"The tensor {self.origin} names a group that it does not have.")
            return numbers.take(groups, axis=1)

        if self.zeros:
            rows -= by_column(self.zeros(start, stop))
        with np.errstate(all="ignore"):  # the encoder refuses what is not finite
            rows *= by_column(self.scales(start, stop))
        return rows

    def _blocks(self, kind: GGMLQuantizationType, start: int, stop: int) -> np.ndarray:
        """ggml's block is an F16 scale and 32 codes. A byte of Q4_0 pairs code n with n + 16."""
        width, codes, scales = self.shape[-1], self.codes(start, stop), self.scales(start, stop)
        zeros = self.zeros(start, stop) if self.zeros else np.zeros(1)
        if self.group_of() is not None or (self.is_symmetric and zeros.any()):
            raise InputError(
                f"The config says that {self.origin} is symmetric or has no act-order, "
                "and its tensors say otherwise.",
                "Correct sym or desc_act there.",
            )
        if not self.is_symmetric:
            codes = codes - spread(zeros.astype(np.int8), self.group, width)
        require_encodable(scales, GGMLQuantizationType.F16, self.origin)
        codes = codes.reshape(-1, _GGML_BLOCK)
        if kind == GGMLQuantizationType.Q4_0:
            codes = (codes[:, :16] + 8).view(np.uint8) | (codes[:, 16:] + 8).view(np.uint8) << 4
        scales = scales.astype("<f2")[:, np.arange(0, width, _GGML_BLOCK) // self.group]
        blocks = np.c_[scales.reshape(-1, 1).view(np.uint8), codes.view(np.uint8)]
        return blocks.reshape(stop - start, -1)


def unpack(words: np.ndarray, bits: int) -> np.ndarray:
    """Unpack each row's integers, lowest bits first, and centre their range on 0.

    An integer may begin in one word and end in the next.
    """
    data = np.ascontiguousarray(words).view(np.uint8)
    if bits == 4:
        pairs = data.astype("<u2")
        data = ((pairs | pairs << 4) & 0x0F0F).view(np.uint8)
    elif bits != 8:
        single = np.unpackbits(
            data, axis=1, count=data.shape[1] * 8 // bits * bits, bitorder="little"
        )
        data = sum((single[:, n::bits] << n for n in range(1, bits)), single[:, ::bits])
    return (data - np.uint8(1 << (bits - 1))).view(np.int8)


def unpack_down(read: Read, bits: int, height: int, start: int, stop: int) -> np.ndarray:
    """Unpack some of `height` rows, whose integers are packed down each column."""
    first, end = start // WORD, -(-stop // WORD)
    words = read(first * bits, min(end * bits, -(-height * bits // WORD)))
    return unpack(words.T, bits).T[start - first * WORD : stop - first * WORD]
