"""The folder in which one output's rounded tensors wait, with the state that a run resumes from."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from ...storage.disk.input import LocalFile
from ...storage.disk.output import Output, whole_file
from ...storage.gguf.header import byte_size
from ...storage.tensor import LazyTensor
from ..choose import Types
from ..content import ModelContent

VERSION = 1
"""It is part of the folder's name, so no run finds what another version of the method left."""


class Store:
    """Each file appears whole or not at all."""

    def __init__(self, folder: Path, content: ModelContent, types: Types) -> None:
        """`types` has the tensors that will be stored."""
        self.types, self._content = types, content
        self._paths = {name: folder / f"{index}.tensor" for index, name in enumerate(types)}
        self._state = folder / "state.npz"

    def lacks(self, name: str) -> bool:
        return name in self.types and not self._paths[name].exists()

    def size(self, name: str) -> int:
        return byte_size(self.types[name], self._content.tensors[name].weights)

    def writing(self, name: str) -> AbstractContextManager[Output]:
        return whole_file(self._paths[name], self.size(name), True, self._content.inputs)

    def tensor(self, name: str) -> LazyTensor:
        """The rounded tensor, or the original while there is none."""
        original = self._content.tensors[name]
        if name not in self.types or self.lacks(name):
            return original
        path, row = self._paths[name], self.size(name) // original.rows

        def read(start: int, stop: int) -> np.ndarray:
            rows = np.empty((stop - start, row), np.uint8)
            LocalFile(path).read_into(rows.data.cast("B"), start * row)
            return rows

        return LazyTensor(
            origin=original.origin, shape=original.shape, read=read, type=self.types[name]
        )

    @property
    def tensors(self) -> Mapping[str, LazyTensor]:
        return {name: self.tensor(name) for name in self.types}

    def saved_state(self) -> bytes | None:
        return self._state.read_bytes() if self._state.exists() else None

    def save_state(self, state: memoryview) -> None:
        with whole_file(self._state, state.nbytes, True) as file:
            file.write(0, state)
