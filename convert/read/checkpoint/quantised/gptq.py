"""GPTQ's format, as AutoGPTQ and GPTQModel store it. Each part is the transpose of ours."""

import threading
from collections.abc import Sequence
from functools import partial

import numpy as np
from cachetools import LRUCache, cachedmethod
from gguf import GGMLQuantizationType

from .....native.rows import to_float32
from .....storage.tensor import NUMPY_TYPES, LazyTensor
from ..stored import CheckpointTensor
from .integers import WORD, IntegerMatrix, unpack, unpack_down
from .parts import WIDE, WeightParts
from .settings import GptqSettings, IntegerScheme

SLAB_BYTES = 32 << 20
_CACHED_BYTES = 128 << 20
_READ_BYTES = 1 << 18  # this much is transposed within the processor's cache


class Transposer:
    """Reads stored matrices by columns.

    A column lies all over its matrix. So many are read at once, as a slab, for the chunks to come.
    """

    def __init__(self) -> None:
        self._slabs: LRUCache[object, np.ndarray] = LRUCache(_CACHED_BYTES, lambda s: s.nbytes)
        self._lock = threading.Lock()

    def read(self, matrix: CheckpointTensor, start: int, stop: int) -> np.ndarray:
        """Return the columns from `start` to `stop`, as rows."""
        step = max(SLAB_BYTES // (matrix.shape[0] * NUMPY_TYPES[matrix.dtype].itemsize), 1)
        with self._lock:  # held while reading, so that threads do not each read the same slab
            slabs = {
                n: self._slab(matrix, n, step) for n in range(start - start % step, stop, step)
            }
        return np.concatenate([slab[max(start - n, 0) : stop - n] for n, slab in slabs.items()])

    @cachedmethod(lambda self: self._slabs)
    def _slab(self, matrix: CheckpointTensor, first: int, count: int) -> np.ndarray:
        (height, width), dtype = matrix.shape, NUMPY_TYPES[matrix.dtype]
        slab = np.empty((min(count, width - first), height), dtype)
        step = max(_READ_BYTES // (width * dtype.itemsize), 16)
        for row in range(0, height, step):
            rows = matrix.read(row, min(row + step, height))
            slab[:, row : row + step] = rows[:, first : first + count].T
        return slab


def read_gptq(
    parts: WeightParts,
    schemes: Sequence[IntegerScheme],
    settings: GptqSettings,
    columns: Transposer,
) -> LazyTensor:
    """Return a GPTQ weight. Its parts' shapes show which of the config's schemes it has."""
    words, zeros = parts.take("qweight", "I32"), parts.take("qzeros", "I32")
    scales = parts.take("scales", *WIDE)
    order = parts.take("g_idx", "I32") if "g_idx" in parts else None
    if len(words.shape) != 2 or not all(words.shape):
        raise parts.misfit(words, zeros, scales)
    for bits, size in schemes:
        height, width = words.shape[1], words.shape[0] * WORD // bits
        groups = -(-width // (group := size or width))
        if (scales.shape, zeros.shape) == ((groups, height), (groups, -(-height * bits // WORD))):
            break
    else:
        raise parts.misfit(words, zeros, scales)
    if order and order.shape != (width,):
        raise parts.misfit(words, order)

    def zero_words(start: int, stop: int) -> np.ndarray:
        stored = columns.read(zeros, start, stop).view("<u4")
        # GPTQModel lowers whole words, so a zero point of 0 has borrowed from its neighbour.
        lowered_by_word = settings.has_lowered_zeros and bits != 3
        return stored + np.uint32(0xFFFFFFFF // (2**bits - 1)) if lowered_by_word else stored

    def read_zeros(start: int, stop: int) -> np.ndarray:
        found = unpack_down(zero_words, bits, height, start, stop)
        return (found + 5) % 8 - 4 if settings.has_lowered_zeros and bits == 3 else found

    def group_of() -> np.ndarray | None:
        found = order.read(0, 1)[0] if order else None
        return None if found is None or (found == np.arange(width) // group).all() else found

    read_scales = partial(columns.read, scales)
    return IntegerMatrix(
        origin=parts.origin,
        shape=(height, width),
        bits=bits,
        group=group,
        codes=lambda *rows: unpack(columns.read(words, *rows), bits),
        scales=lambda *rows: to_float32(read_scales(*rows), GGMLQuantizationType[scales.dtype]),
        scale_type=scales.dtype,
        zeros=read_zeros,
        group_of=group_of,
        is_symmetric=settings.is_symmetric,
        is_in_order=not (order and settings.has_act_order),
    ).lazy(words, scales, zeros, order)
