"""One file whose bytes can be read by range, here or on the Hub."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from .disk.input import LocalFile
from .source import Source


@dataclass(frozen=True)
class HubFile:
    """A file in a repository on the Hub."""

    repository: Source
    file: str

    def __str__(self) -> str:
        return self.repository.describe(self.file)

    @property
    def name(self) -> str:
        return PurePosixPath(self.file).name

    def sibling(self, name: str) -> "HubFile":
        return HubFile(self.repository, str(PurePosixPath(self.file).with_name(name)))

    def exists(self) -> bool:
        return self.repository.has(self.file)

    def size(self) -> int:
        return self.repository.size(self.file)

    def stamp(self) -> object:
        return self.repository.fingerprint()

    def read(self, start: int, length: int) -> bytes:
        return self.repository.read_range(self.file, start, length)


File = LocalFile | HubFile
