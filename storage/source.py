"""Where a checkpoint's files are: a folder here, or a repository on the Hub."""

import io
import re
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from .disk.input import LocalFile
from .json_text import parse_object
from .prefetch import Remote, Span
from .text import MAX_SMALL_FILE, checked_small_file, decode_text, with_line_feeds

# Not the logs and outputs that also gather in a checkpoint's folder.
_MODEL_FILE = re.compile(
    r".*(config|index|tokens|tokens_map|tokenizer|template)\.json"
    r"|.*\.(safetensors|bin|model|jinja)|README\.md"
)


class Source(ABC):
    """A set of files, named by their path inside it."""

    location: str
    """How messages refer to it."""
    name: str
    """The model's name, without its owner."""
    repo_id: str | None = None
    revision: str | None = None
    """The branch, tag or commit that was asked of the Hub."""
    commit: str | None = None
    is_remote = False
    streams = False
    """True if its weights are read by ranges, and never stored."""
    unlisted_folder: Path | None = None
    """Where its files are cached, if the Hub could not say which others it has."""

    @abstractmethod
    def files(self, folder: str = "") -> list[str]:
        """The sorted names of the files directly in `folder`."""

    def all_files(self) -> list[str]:
        """The sorted names of all files. Only a repository includes those in its folders."""
        return self.files()

    @abstractmethod
    def has(self, file: str) -> bool: ...

    @abstractmethod
    def path(self, file: str) -> Path:
        """The file on this machine, fetched first if need be."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A text that changes when the files do."""

    def may_lack(self, file: str) -> bool:
        """True if the file is not among `files`, and yet may be part of the model."""
        return False

    def model_files(self) -> list[LocalFile]:
        """The weights, configs, tokenizer and card, if they are in a folder of the user's."""
        return []

    def file_fingerprint(self, file: str) -> str:
        """A text that changes when this one file does. Nothing is fetched."""
        status = self.path(file).stat()
        return f"{status.st_size} {status.st_mtime_ns}"

    @cached_property
    def inputs(self) -> dict[str, LocalFile]:
        """The files on this machine that have been asked for, by name."""
        return {}

    def local(self, file: str) -> LocalFile:
        """The file on this machine. Every read of it goes through this one object."""
        return self.inputs.get(file) or self.inputs.setdefault(file, LocalFile(self.path(file)))

    def ignore_if_damaged(self, file: str) -> bool:
        """Stop reading the copy on this machine if it begins otherwise than the source's file."""
        return False

    def renew_if_damaged(self, file: str) -> None:  # noqa: B027
        """Fetch a file again if the copy on this machine is not what the source has."""

    def room_to_fetch(self, file: str) -> dict[Path, int]:
        """Where the file will go and its size, if it is not yet on this machine."""
        return {}

    def remote(self, file: str) -> Remote | None:
        """What reads the file, while it is not on this machine."""
        return None

    def size(self, file: str) -> int:
        return self.local(file).size()

    def read_range(self, file: str, start: int, length: int) -> bytes:
        """Returns fewer bytes if the file ends first."""
        return self.local(file).read(start, length)

    def describe(self, file: str) -> str:
        return f"{self.location}/{file}"

    def read_bytes(self, file: str) -> bytes:
        return checked_small_file(self.local(file).read(0, MAX_SMALL_FILE + 1), self.describe(file))

    def read_text(self, file: str) -> str:
        return with_line_feeds(decode_text(self.read_bytes(file), self.describe(file)))

    def read_json(self, file: str) -> dict[str, Any]:
        """The file's JSON object, or an empty one if there is no such file."""
        return parse_object(self.read_text(file), self.describe(file)) if self.has(file) else {}


class Folder(Source):
    """A checkpoint's folder on this machine."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.location = str(root)
        resolved = root.resolve()
        self.name = resolved.name
        # In the Hub's cache a model's folder is models--OWNER--NAME/snapshots/COMMIT.
        cached_as = resolved.parent.parent.name
        if resolved.parent.name == "snapshots" and cached_as.startswith("models--"):
            self.repo_id = cached_as.removeprefix("models--").replace("--", "/", 1)
            self.name, self.commit = self.repo_id.rpartition("/")[2], resolved.name

    def files(self, folder: str = "") -> list[str]:
        found = (self.root / folder).glob("*")
        return sorted(str(PurePosixPath(folder, path.name)) for path in found if path.is_file())

    def has(self, file: str) -> bool:
        return self.path(file).is_file()

    def path(self, file: str) -> Path:
        return self.root / file

    def fingerprint(self) -> str:
        stats = {name: self.local(name).path.stat() for name in self._model_names()}
        return repr([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()])

    def model_files(self) -> list[LocalFile]:
        return list(map(self.local, self._model_names()))

    def _model_names(self) -> list[str]:
        names = self.files() + self.files("additional_chat_templates")
        return list(filter(_MODEL_FILE.fullmatch, names))


class Extent(NamedTuple):
    """Where in a source some bytes lie."""

    source: Source
    file: str
    start: int
    size: int

    def span(self) -> Span:
        return Span(self.source.remote(self.file), self.file, self.start, self.size)


class RangeReader(io.RawIOBase):
    """A source's file as a stream that can seek, without fetching the whole of it."""

    def __init__(self, source: Source, file: str) -> None:
        self._source, self._file, self._position = source, file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = (0, self._position, self._source.size(self._file))[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._source.read_range(self._file, self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
