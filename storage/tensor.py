"""A tensor that is not read until a range of its rows is asked for.

BF16 is held as uint16 and cast in C, since ml_dtypes takes about a second to import.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from gguf import GGMLQuantizationType

from ..native.rows import to_float32
from .source import Extent

# Under safetensors' names. A type that numpy lacks is read as its bits.
NUMPY_TYPES = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype("<u2"),
    "F8_E4M3": np.dtype("u1"),
    "F8_E5M2": np.dtype("u1"),
    "F8_E8M0": np.dtype("u1"),
    "U8": np.dtype("u1"),
    "I8": np.dtype("i1"),
    "I32": np.dtype("<i4"),
    "I64": np.dtype("<i8"),
}

Read = Callable[[int, int], np.ndarray]


@dataclass(frozen=True, eq=False)
class PackedRows:
    """A `Read` of quantised weights, which can also give them in ggml's blocks with no rounding.

    It is a tensor's `read` and not a field beside it, so whatever changes the weights loses it.
    """

    decoded: Read
    blocks: Mapping[GGMLQuantizationType, Read]
    """For each type that holds these weights, the smallest first: a `Read` of its bytes."""
    is_exact: bool = True
    """False if the blocks' scales have fewer bits than the source's."""
    factors: Read | None = None
    """Gives a column of what each row's blocks are multiplied by. A matrix has only one."""
    rounds_inputs: bool = False
    """True if the weights were calibrated for inputs that are quantised too."""

    def __call__(self, start: int, stop: int) -> np.ndarray:
        return self.decoded(start, stop)


def rearranged(move: Callable[[Sequence[Read], int, int], np.ndarray], *reads: Read) -> Read:
    """Return a `Read` that has `move` pick whole rows from `reads`. Packed rows stay packed."""
    decoded, packed = partial(move, reads), [r for r in reads if isinstance(r, PackedRows)]
    kinds = [k for k in packed[0].blocks if all(k in p.blocks for p in packed)] if packed else []
    if len(packed) < len(reads) or not kinds:
        return decoded
    factors = [each.factors for each in packed if each.factors]
    return PackedRows(
        decoded,
        blocks={kind: partial(move, [each.blocks[kind] for each in packed]) for kind in kinds},
        is_exact=all(each.is_exact for each in packed),
        factors=partial(move, factors) if factors else None,
        rounds_inputs=all(each.rounds_inputs for each in packed),
    )


@dataclass(frozen=True, kw_only=True)
class LazyTensor:
    """A tensor's shape and type, and a function that reads a range of its rows."""

    origin: str
    """Its name and its file, for messages."""
    shape: tuple[int, ...]
    read: Read
    """Returns the rows from `start` to `stop`. Any thread may call it. A vector is one row."""
    type: GGMLQuantizationType = GGMLQuantizationType.F32
    """The type of the rows that `read` returns. BF16 is held as its bits, in uint16."""
    precision: GGMLQuantizationType = GGMLQuantizationType.F32
    """The type that suits its values, also after arithmetic has widened them."""
    extents: tuple[Extent, ...] = ()
    """Where its rows are stored, in their order."""
    side_extents: tuple[Extent, ...] = ()
    """Where the small things are that any of its rows may need, such as scales."""
    exact: bool = False
    """True if it stays F32 in a file of any type."""
    quantised_as: str | None = None
    """The format that a checkpoint had rounded it to, such as NVFP4."""

    @property
    def packed(self) -> PackedRows | None:
        return self.read if isinstance(self.read, PackedRows) else None

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def weights(self) -> int:
        return math.prod(self.shape)

    @property
    def all_extents(self) -> tuple[Extent, ...]:
        return self.side_extents + self.extents

    def read_float32(self, start: int, stop: int) -> np.ndarray:
        return to_float32(self.read(start, stop), self.type)

    def whole(self) -> np.ndarray:
        """Read all of it as F32. This is for small tensors only."""
        return self.read_float32(0, self.rows).reshape(self.shape)

    def spans(self, weights: int) -> Iterator[tuple[int, int]]:
        """Ranges of rows with about so many weights. None reaches into a second expert."""
        height, step = (1, *self.shape)[-2], max(weights // self.shape[-1], 1)
        for first in range(0, self.rows, height):
            for start in range(first, first + height, step):
                yield start, min(start + step, first + height)

    def band(self, first: int, count: int) -> "LazyTensor":
        """`count` rows from row `first`, as a matrix."""

        def move(reads: Sequence[Read], start: int, stop: int) -> np.ndarray:
            return reads[0](first + start, first + stop)

        read, extents = rearranged(move, self.read), self.extents
        if len(extents) == 1 and self.rows:
            row = extents[0].size // self.rows
            extents = (extents[0]._replace(start=extents[0].start + first * row, size=count * row),)
        return replace(self, shape=(count, self.shape[-1]), read=read, extents=extents)

    def derive(self, read: Read, *others: "LazyTensor") -> "LazyTensor":
        """A tensor of this shape whose F32 rows `read` computes from this one and `others`."""
        sides = self.side_extents + tuple(each for other in others for each in other.all_extents)
        return replace(self, read=read, type=GGMLQuantizationType.F32, side_extents=sides)


def computed(origin: str, values: np.ndarray) -> LazyTensor:
    """A small tensor that follows from the config."""
    rows = values.astype(np.float32).reshape(-1, values.shape[-1])
    return LazyTensor(origin=origin, shape=values.shape, read=lambda start, stop: rows[start:stop])
