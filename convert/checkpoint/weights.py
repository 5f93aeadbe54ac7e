"""A checkpoint's tensors, each of which must be taken or dropped by name."""

from fnmatch import fnmatchcase

import numpy as np
from gguf import GGMLQuantizationType

from ...report import GlmtoolError, some_of
from ...storage.source import Source
from .safetensors import ITEM_SIZES, Stored
from .shards import find_tensors
from .tensor import NUMPY_TYPES, LazyTensor


class Weights:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._stored = find_tensors(source)
        self._unused = set(self._stored)
        self.files: set[str] = set()
        """The files that hold what has been taken."""

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def take(self, name: str, *shape: int) -> LazyTensor:
        """The tensor, which must have the shape that the config implies."""
        stored = self._stored.get(name)
        if stored is None:
            raise GlmtoolError(
                f"{self._source.location} has no tensor {name}, which its config.json calls for."
            )
        where = f"{name} in {self._source.describe(stored.file)}"
        if stored.dtype not in ITEM_SIZES:
            raise GlmtoolError(f"{where} is {stored.dtype}. Use the model's 16-bit checkpoint.")
        if stored.shape != shape:
            raise GlmtoolError(
                f"{where} has shape {list(stored.shape)}, and config.json implies {list(shape)}. "
                "Use the config that was saved with these weights."
            )
        self._unused.discard(name)
        self.files.add(stored.file)
        tensor_type = GGMLQuantizationType[stored.dtype]
        dtype = NUMPY_TYPES[tensor_type]
        return LazyTensor(name, shape, tensor_type, lambda *rows: self._read(stored, dtype, *rows))

    def drop(self, pattern: str) -> None:
        self._unused -= {name for name in self._unused if fnmatchcase(name, pattern)}

    def require_all_used(self) -> None:
        if self._unused:
            raise GlmtoolError(
                f"{self._source.location} has tensors with no place in the model that its "
                f"config.json describes: {some_of(sorted(self._unused))}. "
                "Leaving them out could change what it computes."
            )

    def _read(self, stored: Stored, dtype: np.dtype, start: int, stop: int) -> np.ndarray:
        # Read, not mapped: mapped pages would count as this process's memory.
        rows = np.empty((stop - start, stored.shape[-1]), dtype)
        where = self._source.describe(stored.file)
        try:
            with self._source.path(stored.file).open("rb") as stream:
                stream.seek(stored.offset + start * rows.strides[0])
                count = stream.readinto(rows.data.cast("B"))
        except OSError as error:
            raise GlmtoolError(f"Cannot read {where}: {error.strerror}.") from error
        if count != rows.nbytes:
            raise GlmtoolError(f"{where} became shorter while it was being read.")
        return rows
