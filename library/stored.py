"""A model's files in one of the two caches or in a folder of the user's, whatever its name is."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .names import ModelName


@dataclass(frozen=True, kw_only=True)
class StoredModel(ABC):
    """A download, a conversion, or a file of the user's."""

    cache: Path
    files: tuple[Path, ...]
    projector: Path | None

    @property
    def path(self) -> Path:
        """The first file, which is the one that llama.cpp is given."""
        return self.files[0]

    @property
    def place(self) -> str:
        return self.path.relative_to(self.cache).as_posix()

    @property
    def size(self) -> int:
        return size_of(*self.files)

    @property
    @abstractmethod
    def content(self) -> object:
        """A value that two stored models share only if they are the same files."""

    @abstractmethod
    def possible_names(self) -> list[ModelName]:
        """The names that it may be given, the plainest first. The last two have a hash."""

    @abstractmethod
    def is_damaged(self) -> bool: ...

    def is_outdated(self) -> bool:
        """True if this glmtool would make other bytes of the same source."""
        return False


def size_of(*files: Path) -> int:
    """Add up the files' sizes. One that has just been removed counts for nothing."""
    total = 0
    for file in files:
        with suppress(OSError):
            total += file.stat().st_size
    return total


def modified(path: Path) -> float:
    """Return when a file or a link was written, or 0 if it has just been removed."""
    with suppress(OSError):
        return path.lstat().st_mtime
    return 0
