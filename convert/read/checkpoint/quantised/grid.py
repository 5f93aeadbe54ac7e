"""Numbers that each serve a block of a matrix, such as scales and zero points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .....storage.tensor import LazyTensor
from ..stored import CheckpointTensor
from .parts import WeightParts, as_floats
from .settings import BlockSize

_PAGE = 1 << 14  # numbers. Chunks that need the same few then ask the Hub for the same range.


@dataclass(frozen=True)
class BlockGrid:
    """A number for each block of a tensor. In stacked experts, each matrix has its own grid."""

    numbers: LazyTensor
    height: int
    """The rows of one matrix."""
    block: BlockSize
    across: int

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the numbers that each of these rows of the tensor uses, as F32."""
        numbers, tall = self.numbers, self.block[0]
        matrix, row = np.divmod(np.arange(start, stop), self.height)
        lines = matrix * -(-self.height // tall) + row // tall
        if numbers.shape[-1:] != (self.across,):
            return numbers.whole().reshape(-1, self.across)[lines]
        page = max(_PAGE // self.across, 1)
        first, end = int(lines[0]) // page * page, (int(lines[-1]) // page + 1) * page
        return numbers.read_float32(first, min(end, numbers.rows))[lines - first]


def fit_grid(
    parts: WeightParts,
    weight: CheckpointTensor,
    shape: tuple[int, ...],
    numbers: CheckpointTensor,
    blocks: Sequence[BlockSize],
) -> BlockGrid:
    """Find whether there is a number for each of these blocks, each row, or the whole matrix.

    `shape` is the decoded weight's. The last block of a row or a column may be partial.
    """
    height, width = (1, 1, *shape)[-2:]
    matrices = math.prod(shape) // max(height * width, 1)
    # ModelOpt puts an axis of length 1 after each of the grid's.
    grid = numbers.shape[::2] if len(numbers.shape) == 2 * len(shape) else numbers.shape
    for tall, wide in (*blocks, (1, width or 1), (height or 1, width or 1)):
        down, across = -(-height // tall), -(-width // wide)
        fits = grid[-2:] == (down, across) or across == 1
        if fits and math.prod(numbers.shape) == matrices * down * across:
            return BlockGrid(as_floats(parts.origin, numbers), height, (tall, wide), across)
    raise parts.misfit(weight, numbers)


def spread(numbers: np.ndarray, group: int, width: int) -> np.ndarray:
    """Give each column its group's number, or leave one column for numpy to broadcast."""
    return numbers if numbers.shape[1] == 1 else np.repeat(numbers, group, axis=1)[:, :width]
