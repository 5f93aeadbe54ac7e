"""The folder in which one output's rounded tensors wait, with the state that a run resumes from."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from gguf import GGMLQuantizationType

from ....storage.disk.input import LocalFile
from ....storage.disk.output import Output, whole_file
from ....storage.disk.work import WorkFolder
from ....storage.gguf.header import byte_size
from ....storage.tensor import LazyTensor
from ...content import ModelContent
from ...write.choose import Types

_STATE = "state.npz"


def file_names(types: Types) -> list[str]:
    """Name a cache's files: one for each tensor, and then the state."""
    return [*(f"{index}.tensor" for index in range(len(types))), _STATE]


class RoundedTensorCache:
    """One output's rounded tensors, on the disk.

    Each file appears whole or not at all, and one that is damaged counts as missing.
    """

    def __init__(self, work: WorkFolder, content: ModelContent, types: Types) -> None:
        """`types` has the tensors that will be stored."""
        self.types, self.folder, self._work, self._content = types, work.folder, work, content
        *paths, self._state = (work.folder / name for name in file_names(types))
        self._paths = dict(zip(types, paths, strict=True))
        self._finished = {name for name, path in self._paths.items() if work.is_intact(path)}

    def lacks(self, name: str) -> bool:
        return name in self.types and name not in self._finished

    @property
    def lacking_bytes(self) -> int:
        return sum(map(self.size, filter(self.lacks, self.types)))

    def size(self, name: str) -> int:
        return byte_size(self.types[name], self._content.tensors[name].weights)

    @contextmanager
    def writing(self, name: str) -> Iterator[Output]:
        """Open a tensor's file. The tensor counts as finished once that is closed."""
        path, inputs = self._paths[name], self._content.inputs
        with whole_file(path, self.size(name), False, inputs, ledger=self._work) as output:
            yield output
        self._finished.add(name)

    def tensor(self, name: str) -> LazyTensor:
        """Return the rounded tensor, or the original while there is none."""
        original = self._content.tensors[name]
        if name not in self.types or self.lacks(name):
            return original
        path, row = self._paths[name], self.size(name) // original.rows

        def read(start: int, stop: int) -> np.ndarray:
            rows = np.empty((stop - start, row), np.uint8)
            LocalFile(path).read_into(rows.data.cast("B"), start * row)
            return rows.view(np.float32) if self.types[name] == GGMLQuantizationType.F32 else rows

        return LazyTensor(
            origin=original.origin, shape=original.shape, read=read, type=self.types[name]
        )

    @property
    def tensors(self) -> Mapping[str, LazyTensor]:
        return {name: self.tensor(name) for name in self.types}

    def saved_state(self) -> bytes | None:
        return self._state.read_bytes() if self._work.is_intact(self._state) else None

    def save_state(self, state: memoryview) -> None:
        with whole_file(
            self._state, state.nbytes, False, self._content.inputs, ledger=self._work
        ) as file:
            file.write(0, state)
