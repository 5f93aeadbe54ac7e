"""An importance matrix, in llama.cpp's GGUF or legacy format. It is read as it is needed."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType

from ..report import InputError
from ..storage.disk.input import LocalFile
from ..storage.gguf.header import MAGIC, Metadata
from ..storage.gguf.reader import read_header
from ..storage.text import refuse_lfs_pointer

SUMS, COUNTS = ".in_sum2", ".counts"
DATASETS, CHUNK_COUNT, CHUNK_SIZE = "imatrix.datasets", "imatrix.chunk_count", "imatrix.chunk_size"
MODEL = "glmtool.imatrix.model"
_LEGACY_CHUNK = 512
_MAX_NAME = 1024


@dataclass(frozen=True)
class Importance:
    """One tensor's entry: the mean square of each column's input, for each of its matrices."""

    file: LocalFile
    offset: int
    size: int
    counts: np.ndarray
    """What the stored sums are divided by: one for all, or one for each matrix."""

    def of_matrix(self, index: int, width: int) -> np.ndarray:
        """Read one matrix's values. An expert that never fired gets ones, as in llama-quantize."""
        count = self.counts[index * width * len(self.counts) // self.size]
        sums = _floats(self.file, self.offset + 4 * index * width, width)
        return sums / count if count > 0 else np.ones(width, np.float32)

    def sums(self) -> np.ndarray:
        return _floats(self.file, self.offset, self.size)

    def unused_matrices(self, width: int) -> int:
        """Count the experts that have no data."""
        sums = self.sums().reshape(-1, width)
        return int(np.count_nonzero(~sums.any(axis=1) | (self.counts <= 0)))


@dataclass(frozen=True)
class Imatrix:
    """An importance matrix on disk, with an entry for each tensor."""

    file: LocalFile
    tensors: dict[str, Importance]
    datasets: list[str]
    chunks: int
    chunk_size: int | None = None
    """None in the legacy format."""
    model: str | None = None
    """The fingerprint of the weights that it was made for, if glmtool made it."""
    unused: frozenset[str] = frozenset()
    """The tensors whose entries the user does not want used."""

    @property
    def weight(self) -> int:
        """The factor that turns its counts into tokens. The legacy format counts chunks."""
        return _LEGACY_CHUNK if self.chunk_size is None else 1

    def metadata(self) -> Metadata:
        """Return the keys that llama-quantize writes, with file names in place of whole paths."""
        values = {
            "file": self.file.name,
            "dataset": self.datasets and Path(self.datasets[0]).name,
            "entries_count": len(self.tensors) - len(self.unused),
            "chunks_count": min(max(self.chunks, 0), 2**32 - 1),
        }
        return {f"quantize.imatrix.{key}": value for key, value in values.items() if value}


def read_imatrix(path: Path) -> Imatrix:
    """Open an imatrix in either of llama.cpp's formats, and check its values."""
    file = LocalFile(path)
    refuse_lfs_pointer(start := file.read(0, 64), path)
    try:
        imatrix = _read_gguf(file) if start.startswith(MAGIC) else _read_legacy(file)
        for name, entry in imatrix.tensors.items():
            sums = entry.sums()
            is_finite = np.isfinite(sums).all() and np.isfinite(entry.counts).all()
            if not is_finite or sums.min() < 0:
                raise ValueError(f"{name} has a value that is negative or not finite")
    except ValueError as error:
        raise InputError(f"{path} is not an importance matrix that can be used: {error}.") from None
    return imatrix


def _read_gguf(file: LocalFile) -> Imatrix:
    header, tensors = read_header(file), {}
    infos = {info.name: info for info in header.tensors if info.type == GGMLQuantizationType.F32}
    for name in (key.removesuffix(SUMS) for key in infos if key.endswith(SUMS)):
        sums, counted = infos[name + SUMS], infos.get(name + COUNTS)
        size, matrices = math.prod(sums.shape), math.prod(counted.shape) if counted else 0
        if not (counted and size and matrices and size % matrices == 0):
            raise ValueError(f"the counts of {name} are missing, or do not fit its sums")
        counts = np.floor(_floats(file, header.data_start + counted.offset, matrices) + 0.5)
        tensors[name] = Importance(file, header.data_start + sums.offset, size, counts)
    if not tensors:
        raise ValueError("it is a GGUF of another kind")
    chunks, size = (max(header.get(key, int) or 0, 0) for key in (CHUNK_COUNT, CHUNK_SIZE))
    datasets = header.get_list(DATASETS, str)
    return Imatrix(file, tensors, datasets, chunks, size, header.get(MODEL, str))


def _read_legacy(file: LocalFile) -> Imatrix:
    position, end = 0, file.size()

    def skip(size: int) -> int:
        nonlocal position
        position += size
        return position - size

    def number(low: int, high: int) -> int:
        data = file.read(skip(4), 4)
        if len(data) < 4 or not low <= (value := struct.unpack("<i", data)[0]) <= high:
            raise ValueError("it is cut short, or is in neither of llama.cpp's formats")
        return value

    def text() -> str:
        size = number(0, _MAX_NAME)
        return file.read(skip(size), size).decode(errors="replace")

    tensors = {}
    for _ in range(number(1, end)):
        name, calls = text(), number(0, 2**31)
        size = number(1, (end - position - 4) // 4)
        tensors[name] = Importance(file, skip(4 * size), size, np.array([calls or 1], np.float32))
    chunks = number(0, 2**31) if position < end else 0
    return Imatrix(file, tensors, [text()] if position < end else [], chunks)


def _floats(file: LocalFile, offset: int, count: int) -> np.ndarray:
    file.read_into((values := np.empty(count, "<f4")).data, offset)
    return values
