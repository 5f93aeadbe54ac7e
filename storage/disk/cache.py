"""A folder of checksummed entries that several processes share, and that keeps to a size.

An entry is a few parts, under a name `GROUP/KEY` of two digests. Its file is a header, a table of
each part's size and CRC-32, and the parts. The name seeds each CRC, so a file that is damaged, or
was written under another name, does not read. Its modification time is when it was last used.

It is not diskcache, which stores pickles in SQLite and could not open the caches that users have.
"""

import errno
import hashlib
import os
import re
import stat
import struct
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ...report import DiskError, Reporter, human_size

Part = bytes | memoryview

VERSION = 1
_HEADER, _ROW = struct.Struct("<8sII"), struct.Struct("<QI")
_MAGIC = b"glmcache"
_DIGEST = re.compile("[0-9a-f]{32}")
_OURS = re.compile(rf"{_DIGEST.pattern}(\.\w+\.partial)?")
_ABANDONED_SECONDS = 600
_BUSY_BYTES, _MOST_PENDING_BYTES = 128 << 20, 1 << 30
_SLACK = 0.05  # of the size: how much is written between two looks at the whole folder


def digest(*parts: Part) -> str:
    """Hash some parts into one half of an entry's name."""
    found = hashlib.sha256()
    for part in parts:
        found.update(hashlib.sha256(part).digest())
    return found.hexdigest()[:32]


def stored_files(folder: Path) -> list[Path]:
    """Return a cache folder's entries and half-written ones, without any other file or link."""
    named = []
    for group in folder.glob("*"):
        if _DIGEST.fullmatch(group.name) and not group.is_symlink():
            with suppress(OSError):
                named += [path for path in group.iterdir() if _OURS.fullmatch(path.name)]
    return list(filter(_is_ours, named))


class DiskCache:
    """Any thread may use it. A thread of its own writes, so a write never fails its caller."""

    def __init__(self, folder: Path, size: int, reporter: Reporter) -> None:
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise DiskError(f"Cannot use {folder} for the cache: {error.strerror}.") from error
        self._folder, self._size, self._reporter = folder, size, reporter
        self._writer = ThreadPoolExecutor(1, "glmtool-shelf")
        self._pending: dict[str, int] = {}
        self._progress = threading.Condition()
        self._room = 0
        self._warnings: set[str] = set()

    @property
    def is_busy(self) -> bool:
        """True if a write that can wait should."""
        with self._progress:
            return sum(self._pending.values()) > _BUSY_BYTES

    def names(self, group: str) -> list[str]:
        with suppress(OSError):
            keys = (path.name for path in (self._folder / group).iterdir())
            return [f"{group}/{key}" for key in keys if _DIGEST.fullmatch(key)]
        return []

    def has(self, name: str) -> bool:
        return name in self._pending or os.access(self._folder / name, os.R_OK)

    def read(self, name: str, count: int | None = None) -> list[bytes] | None:
        """Return the first `count` parts, or all. A damaged entry is removed."""
        with suppress(OSError), _open(self._folder / name) as file:
            with suppress(ValueError, struct.error):
                return list(_parts(file, name, count))
            self.remove(name)
        return None

    def size_of(self, name: str) -> int:
        with suppress(OSError):
            return (self._folder / name).stat().st_size
        return 0

    def write(
        self, name: str, parts: Sequence[Part], used: int, outdates: Sequence[str] = ()
    ) -> None:
        """Store an entry that was last `used` at this time, in nanoseconds.

        This waits only if the disk is far behind.
        """
        if (size := sum(map(len, parts))) > self._size:
            self._warn(f"An entry is larger than --cache-size, {human_size(self._size)}.")
            return
        with self._progress:
            self._progress.wait_for(lambda: sum(self._pending.values()) < _MOST_PENDING_BYTES)
            self._pending[name] = size
        self._later(lambda: self._write(name, parts, used, outdates))

    def touch(self, uses: Mapping[str, int]) -> None:
        def touch_all() -> None:
            for name, used in uses.items():
                with suppress(OSError):
                    if _is_ours(path := self._folder / name):
                        os.utime(path, ns=(used, used))

        self._later(touch_all)

    def remove(self, name: str) -> None:
        with suppress(OSError):
            if _is_ours(path := self._folder / name):
                path.unlink()
                path.parent.rmdir()

    def close(self) -> None:
        """Wait for the writes."""
        self._writer.shutdown()

    def _later(self, work: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # it is closed
            self._writer.submit(work)

    def _write(self, name: str, parts: Sequence[Part], used: int, outdates: Sequence[str]) -> None:
        try:
            _write_entry(self._folder / name, name, parts, used)
            for other in outdates:
                self.remove(other)
            self._room -= sum(map(len, parts))
            if self._room < 0:
                self._evict()
        except OSError as error:
            self._warn(f"Cannot write to the cache in {self._folder}: {error.strerror}.")
        finally:
            with self._progress:
                self._pending.pop(name, None)
                self._progress.notify_all()

    def _evict(self) -> None:
        """Remove the least recently used entries, and what a killed process left half written."""
        entries = sorted(self._files(), key=lambda entry: entry[1].st_mtime_ns)
        total, slack = sum(status.st_size for _, status in entries), int(self._size * _SLACK)
        excess = total - (self._size - slack) if total > self._size else 0
        for name, status in entries:
            is_abandoned = status.st_mtime < time.time() - _ABANDONED_SECONDS
            if is_abandoned if name.endswith(".partial") else excess > 0:
                self.remove(name)
                total, excess = total - status.st_size, excess - status.st_size
        self._room = min(self._size - total, slack)

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        for path in stored_files(self._folder):
            with suppress(OSError):
                yield f"{path.parent.name}/{path.name}", path.lstat()

    def _warn(self, cause: str) -> None:
        if cause not in self._warnings:
            self._warnings.add(cause)
            self._reporter.warning(f"{cause} Replies go on, and what is not stored is read again.")


def _is_ours(path: Path) -> bool:
    """True of an entry, even a damaged one, and of the zeros or the nothing that a crash leaves."""
    with suppress(OSError, ValueError, struct.error), _open(path) as file:
        start = file.read(len(_MAGIC))
        return _MAGIC.startswith(start) or not any(start) or bool(_table(file))
    return False


def _open(path: Path) -> BinaryIO:
    """Open a regular file of this user's, and never through a link."""
    status = path.lstat()
    is_plain = stat.S_ISREG(status.st_mode) and not path.parent.is_symlink()
    if not is_plain or status.st_uid != os.geteuid():
        raise FileNotFoundError(path)
    return path.open("rb")


def _checksum(name: str, part: Part) -> int:
    return zlib.crc32(part, zlib.crc32(name.encode()))


def _write_entry(path: Path, name: str, parts: Sequence[Part], used: int) -> None:
    """Write an entry's file. There is no sync, since the checksums find what a power cut leaves."""
    if path.parent.is_symlink() or (os.path.lexists(path) and not _is_ours(path)):
        raise FileExistsError(errno.EEXIST, "a file or a link that is not glmtool's is in the way")
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(0o700, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(_HEADER.pack(_MAGIC, VERSION, len(parts)))
            file.writelines(_ROW.pack(len(part), _checksum(name, part)) for part in parts)
            file.writelines(parts)
        os.utime(partial, ns=(used, used))
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)


def _table(file: BinaryIO) -> list[tuple[int, int]]:
    """Return each part's size and checksum. The sizes must add up to the file's."""
    file.seek(0)
    *_, total = _HEADER.unpack(file.read(_HEADER.size))
    if total * _ROW.size > (file_size := os.fstat(file.fileno()).st_size):
        raise ValueError
    table = list(_ROW.iter_unpack(file.read(total * _ROW.size)))
    if file.tell() + sum(size for size, _ in table) != file_size:
        raise ValueError
    return table


def _parts(file: BinaryIO, name: str, count: int | None) -> Iterator[bytes]:
    if _HEADER.unpack(file.read(_HEADER.size))[:2] != (_MAGIC, VERSION):
        raise ValueError
    for size, checksum in _table(file)[:count]:
        if _checksum(name, part := file.read(size)) != checksum:
            raise ValueError
        yield part
