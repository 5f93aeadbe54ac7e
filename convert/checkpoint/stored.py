"""Where a tensor's bytes are in a weight file of either format, and reading its rows."""

import math
import struct
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...report import GlmtoolError
from ...storage.source import Source, read_into

# Under safetensors' names. A type that numpy lacks is read as its bits.
NUMPY_TYPES = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype("<u2"),
    "F8_E4M3": np.dtype("u1"),
    "F8_E5M2": np.dtype("u1"),
    "F8_E8M0": np.dtype("u1"),
}
_ZIP_ENTRY = struct.Struct("<4s22xHH")


@dataclass(frozen=True)
class Stored:
    source: Source
    file: str
    dtype: str
    shape: tuple[int, ...]
    offset: int
    zip_entry: int | None = None
    """In a torch file: where the entry begins from whose data `offset` counts."""
    strides: tuple[int, ...] | None = None
    """In elements, for a view that torch saved as it lay in memory."""

    @property
    def where(self) -> str:
        return self.source.describe(self.file)

    def read(self, start: int, stop: int) -> np.ndarray:
        try:
            return self._read_view(start, stop) if self.strides else self._read_run(start, stop)
        except OSError as error:
            raise GlmtoolError(f"Cannot read {self.where}: {error.strerror}.") from error

    def _read_run(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, math.prod(self.shape[-1:])), NUMPY_TYPES[self.dtype])
        path, offset = self._place
        read_into(rows.data, path, offset + start * rows.strides[0])
        return rows

    def _read_view(self, start: int, stop: int) -> np.ndarray:
        assert self.strides
        (path, offset), dtype = self._place, NUMPY_TYPES[self.dtype]
        steps = (0, *(stride * dtype.itemsize for stride in self.strides))
        view = np.ndarray((1, *self.shape), dtype, np.memmap(path, mode="r"), offset, steps)
        return view[np.unravel_index(np.arange(start, stop), view.shape[:-1])]

    @cached_property
    def _place(self) -> tuple[str, int]:
        """Found on the first read, when the file is on this machine."""
        path = self.source.path(self.file)
        if self.zip_entry is None:
            return str(path), self.offset
        start = self.source.read_range(self.file, self.zip_entry, _ZIP_ENTRY.size)
        magic, name_length, extra_length = _ZIP_ENTRY.unpack(start.ljust(_ZIP_ENTRY.size))
        if magic != b"PK\x03\x04":
            raise GlmtoolError(f"{self.where} is damaged. Download it again.")
        data_start = self.zip_entry + _ZIP_ENTRY.size + name_length + extra_length
        return str(path), data_start + self.offset
