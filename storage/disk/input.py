"""A file on this machine that is opened once, so that all of its reads are of the same file."""

import errno
import hashlib
import os
import stat
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from ...report import Advance, ChangedError, DiskError, NotFoundError
from ...system.resources import allow_many_open_files

_READS_AHEAD = 6
_HASHED_AT_ONCE = 1 << 20
_SPOT = 4096
_SPOTS_A_FILE, _SPOTS_IN_ALL, _FEWEST_SPOTS = 256, 2048, 16


class _Descriptor:
    """An open file, and its status when it was opened. It closes when nothing refers to it."""

    def __init__(self, path: Path) -> None:
        flags = os.O_RDONLY | os.O_NONBLOCK  # opening a pipe would otherwise wait for ever
        try:
            self.number = os.open(path, flags)
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            allow_many_open_files()  # a large checkpoint has more shards than the usual limit
            self.number = os.open(path, flags)
        weakref.finalize(self, os.close, self.number).atexit = False  # a thread may still use it
        self.status = os.fstat(self.number)


@dataclass(frozen=True)
class LocalFile:
    """A file on this machine. It is opened on first use, and any thread may then read it."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def descriptor(self) -> int:
        return self._opened.number

    def opened(self) -> Self:
        """Open it now, so that `require_unchanged` covers the time from here on."""
        self.size()
        return self

    def sibling(self, name: str) -> "LocalFile":
        return LocalFile(self.path.parent / name)

    def exists(self) -> bool:
        return self.path.exists()

    def size(self) -> int:
        return self._opened.status.st_size

    def stamp(self) -> tuple[int, int]:
        """A value that tells this version of the file from another, also in a later run."""
        return _stamp(self._opened.status)

    def read(self, start: int, length: int) -> bytes:
        """Read a range of bytes. There are fewer if the file ends first."""
        with self._explained():
            return os.pread(self.descriptor, max(min(length, self.size() - start), 0), start)

    def read_into(self, buffer: memoryview, start: int) -> None:
        """Fill the buffer by reading. Mapped pages would count as this process's memory."""
        with self._explained():
            count = os.preadv(self.descriptor, [buffer], start)
            if hasattr(os, "posix_fadvise"):  # so that the disk works while the caller does
                ahead = _READS_AHEAD * count or 1
                os.posix_fadvise(self.descriptor, start + count, ahead, os.POSIX_FADV_WILLNEED)
        if count != buffer.nbytes:
            raise ChangedError(f"{self} became shorter while it was being read.")

    def sha256(self, advance: Advance = lambda amount: None) -> str:
        digest = hashlib.sha256()
        for start in range(0, self.size(), _HASHED_AT_ONCE):
            digest.update(piece := self.read(start, _HASHED_AT_ONCE))
            advance(len(piece))
        return digest.hexdigest()

    def checksum(self) -> int:
        """A CRC-32 of the whole file, which finds damage several times as fast as a hash."""
        crc = 0
        for start in range(0, self.size(), _HASHED_AT_ONCE):
            crc = zlib.crc32(self.read(start, _HASHED_AT_ONCE), crc)
        return crc

    def is_modified(self) -> bool:
        """True if its size or its time has changed since it was opened."""
        return _stamp(os.fstat(self.descriptor)) != self.stamp()

    def is_replaced(self) -> bool:
        """True if its path now leads to another file, or to none."""
        with suppress(OSError):
            return not os.path.samestat(self._opened.status, self.path.stat())
        return True

    def require_unchanged(self) -> None:
        """Refuse a file that was written to or replaced since it was opened.

        One that was only moved or deleted passes, because what we read of it is whole.
        """
        if "_opened" not in vars(self):
            return
        then, now = self._opened.status, os.fstat(self.descriptor)
        is_changed = _stamp(now) != _stamp(then)
        with suppress(FileNotFoundError):
            # A writer can put the modification time back, but a new link moves this time too.
            is_touched = now.st_ctime_ns != then.st_ctime_ns and now.st_nlink == then.st_nlink
            is_changed |= not os.path.samestat(then, self.path.stat()) or is_touched
        if is_changed:
            raise ChangedError(
                f"{self} changed meanwhile, so the output could mix its two versions.",
                "Wait until nothing is writing it, and run the command again.",
            )

    @cached_property
    def _opened(self) -> _Descriptor:
        with self._explained():
            opened = _Descriptor(self.path)
        if not stat.S_ISREG(mode := opened.status.st_mode):
            kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
            raise DiskError(f"Cannot read {self}: it is {kind}.")
        return vars(self).setdefault("_opened", opened)  # of two threads, the first one's counts

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError) as error:
            raise NotFoundError(f"Cannot read {self}: {error.strerror}.") from error
        except OSError as error:
            raise DiskError(f"Cannot read {self}: {error.strerror}.") from error


def sample_of(files: Sequence[LocalFile]) -> str:
    """Hash the files' sizes, and evenly spaced pieces that include each one's start and end.

    It tells apart files of one size and time without reading them. Up to 1 MB of each is read, and
    less where there are many, so a small file is hashed whole.
    """
    spots = min(_SPOTS_A_FILE, max(_SPOTS_IN_ALL // max(len(files), 1), _FEWEST_SPOTS))
    digest = hashlib.sha256()
    for file in files:
        digest.update(b"%d " % (size := file.size()))
        if size <= _SPOTS_A_FILE * _SPOT:
            digest.update(file.read(0, size))
            continue
        for index in range(spots):
            digest.update(file.read((size - _SPOT) * index // (spots - 1), _SPOT))
    return digest.hexdigest()[:32]


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
