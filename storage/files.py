"""One file whose bytes can be read by range, here or on the Hub."""

import hashlib
import os
import stat
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ..report import Advance, DiskError, GlmtoolError
from .source import Source


@dataclass(frozen=True)
class LocalFile:
    """A file on this machine."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    def sibling(self, name: str) -> "LocalFile":
        return LocalFile(self.path.parent / name)

    def exists(self) -> bool:
        return self.path.exists()

    def size(self) -> int:
        return self._status().st_size

    def stamp(self) -> object:
        """A value that changes when the file does."""
        status = self._status()
        return status.st_size, status.st_mtime_ns

    def read(self, start: int, length: int) -> bytes:
        """Returns fewer bytes if the file ends first."""
        try:
            with self.path.open("rb", buffering=0) as stream:
                return os.pread(stream.fileno(), length, start)
        except OSError as error:
            raise self._unreadable(error.strerror) from error

    def _status(self) -> os.stat_result:
        try:
            status = self.path.stat()
        except OSError as error:
            raise self._unreadable(error.strerror) from error
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            is_folder = stat.S_ISDIR(status.st_mode)
            raise self._unreadable("it is a folder" if is_folder else "it is not a regular file")
        return status

    def _unreadable(self, cause: str | None) -> GlmtoolError:
        return DiskError(f"Cannot read {self.path}: {cause}.")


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


def sha256(path: Path, advance: Advance = lambda amount: None) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as stream:
        while piece := stream.read(1 << 20):
            digest.update(piece)
            advance(len(piece))
    return digest.hexdigest()
