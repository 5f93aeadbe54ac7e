"""Where a tensor's bytes are in a weight file of either format, and reading its rows."""

import math
import mmap
import struct
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....report import DamagedError, DiskError
from ....storage.disk.input import LocalFile
from ....storage.prefetch import Remote
from ....storage.source import Extent, Source
from ....storage.tensor import NUMPY_TYPES

_ZIP_ENTRY = struct.Struct("<4s22xHH")
_ZIP_SLACK = 1024


@dataclass(frozen=True)
class CheckpointTensor:
    """A tensor in a safetensors or torch file."""

    source: Source
    file: str
    dtype: str
    shape: tuple[int, ...]
    offset: int
    zip_entry: int | None = None
    """In a torch file, where the zip entry begins. `offset` then counts from the entry's data."""
    strides: tuple[int, ...] | None = None
    """The strides in elements, if torch saved a view that is not contiguous."""

    @property
    def where(self) -> str:
        return self.source.describe(self.file)

    @property
    def extent(self) -> Extent:
        """The bytes that hold it, with some slack for a zip entry's header, which is unread."""
        size = math.prod(self.shape) * NUMPY_TYPES[self.dtype].itemsize
        slack = 0 if self.zip_entry is None else _ZIP_SLACK
        return Extent(self.source, self.file, (self.zip_entry or 0) + self.offset, size + slack)

    def read(self, start: int, stop: int) -> np.ndarray:
        try:
            return self._read_view(start, stop) if self.strides else self._read_run(start, stop)
        except OSError as error:
            raise DiskError(f"Cannot read {self.where}: {error.strerror}.") from error

    def _read_run(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, math.prod(self.shape[-1:])), NUMPY_TYPES[self.dtype])
        self._read_into(rows.data, self._start + start * rows.strides[0])
        return rows

    def _read_view(self, start: int, stop: int) -> np.ndarray:
        assert self.strides
        dtype = NUMPY_TYPES[self.dtype]
        steps = (0, *(stride * dtype.itemsize for stride in self.strides))
        if isinstance(self._home, Remote):
            reach = sum((n - 1) * step for n, step in zip(self.shape, steps[1:], strict=True))
            data, offset = np.empty(reach + dtype.itemsize, np.uint8), 0
            self._read_into(data.data, self._start)
        else:
            data, offset = mmap.mmap(self._home.descriptor, 0, prot=mmap.PROT_READ), self._start
        view = np.ndarray((1, *self.shape), dtype, data, offset, steps)
        return view[np.unravel_index(np.arange(start, stop), view.shape[:-1])]

    def _read_into(self, buffer: memoryview, offset: int) -> None:
        if isinstance(self._home, Remote):
            self._home.read_into(buffer, self.file, offset)
        else:
            self._home.read_into(buffer, offset)

    @cached_property
    def _home(self) -> Remote | LocalFile:
        """Where to read from. It is decided late, since the file may be downloaded meanwhile."""
        return self.source.remote(self.file) or self.source.local(self.file)

    @cached_property
    def _start(self) -> int:
        if self.zip_entry is None:
            return self.offset
        self._read_into(entry := memoryview(bytearray(_ZIP_ENTRY.size)), self.zip_entry)
        magic, name_length, extra_length = _ZIP_ENTRY.unpack(entry)
        if magic != b"PK\x03\x04":
            raise DamagedError(f"{self.where} is damaged.", "Download it again.")
        return self.zip_entry + _ZIP_ENTRY.size + name_length + extra_length + self.offset
