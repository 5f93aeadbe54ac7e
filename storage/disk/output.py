"""Write a file so that it appears whole or not at all, and only where `ownership` allows."""

import ctypes
import errno
import fcntl
import os
import stat
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from ...report import DiskError
from .input import LocalFile
from .lock import claimed, partials_of
from .ownership import (
    Inputs,
    Ledger,
    destination,
    require_apart,
    require_no_model,
    require_replaceable,
)
from .room import nearest_existing, require_room

_WORTH_WRITING_BACK = 16 << 20
_WRITE_BACK_SECONDS = 1  # each sync also commits the journal, so more of them slow the writer


class Output:
    """A file of fixed size that any thread may write at any offset."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, offset: int, data: bytes | memoryview) -> None:
        view = memoryview(data).cast("B")
        done = 0
        while done < len(view):
            done += os.pwrite(self._descriptor, view[done:], offset + done)

    def copy(self, offset: int, source: LocalFile, start: int, size: int) -> None:
        """Copy bytes from another file, inside the kernel where the file systems allow it."""
        with suppress(OSError, AttributeError):
            descriptors = source.descriptor, self._descriptor
            while size and (done := os.copy_file_range(*descriptors, size, start, offset)):
                offset, start, size = offset + done, start + done, size - done
        if size:
            source.read_into(rest := memoryview(bytearray(size)), start)
            self.write(offset, rest)


def check_output(path: Path, size: int, force: bool, ledger: Ledger | None = None) -> int:
    """Refuse now what would fail after the work. Returns how much more room it will take."""
    require_replaceable(path, force, ledger)
    folder = nearest_existing((target := destination(path)).parent)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise DiskError(f"Cannot write {path}: {folder} is not a folder that you can write to.")
    for partial in partials_of(target):
        with suppress(FileNotFoundError):
            size -= partial.stat().st_size
    require_room(str(path), {folder: size})
    return size


@contextmanager
def whole_file(
    path: Path,
    size: int,
    force: bool,
    inputs: Inputs = (),
    *,
    ledger: Ledger | None = None,
    in_place: bool = False,
    private: bool = False,
) -> Iterator[Output]:
    """Fill a partial file, sync it, and rename it. Any exception leaves `path` as it was.

    It is not renamed if one of `inputs` has changed. Only `in_place` lets `path` be one of them.
    With a `ledger`, it may replace a file that the ledger owns, and is then in the ledger itself.
    A `private` file can be read by its owner alone.
    """
    require_apart([] if in_place else [path], inputs)
    check_output(path, size, force, ledger)
    target = destination(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # The file that it replaces may be private, so its mode is not widened meanwhile.
        with claimed(target, 0o600 if private or target.exists() else 0o666) as partial:
            _reserve(partial.descriptor, size)
            with _writing_back(partial.descriptor, size):
                yield Output(partial.descriptor)
            _inherit_owner_and_mode(partial.descriptor, target, 0o700 if private else 0o7777)
            sync(partial.descriptor)
            for file in inputs:
                file.require_unchanged()
            require_replaceable(path, force, ledger)  # it may have appeared meanwhile
            if ledger:
                ledger.add(path, partial.path)
            partial.path.replace(target)
    except OSError as error:
        raise DiskError(f"Cannot write {path}: {error.strerror}. Nothing was kept.") from error


def require_text_writable(path: Path, text: str, force: bool, ledger: Ledger | None = None) -> None:
    """Refuse now what `write_text` would refuse after the work."""
    if not holds(path, text.encode(errors="replace")):
        require_no_model(path)
        check_output(path, 0, force, ledger)


def write_text(path: Path, text: str, force: bool, *, ledger: Ledger | None = None) -> None:
    """Write a text in UTF-8, as `write_bytes` does."""
    write_bytes(path, text.encode(errors="replace"), force, ledger=ledger)


def write_bytes(path: Path, data: bytes, force: bool, *, ledger: Ledger | None = None) -> None:
    """Write a small file that is not a model. One that already has these bytes is left alone."""
    if holds(path, data):
        return
    require_no_model(path)
    with whole_file(path, len(data), force, ledger=ledger) as file:
        file.write(0, data)


def holds(path: Path, data: bytes) -> bool:
    """True if a file has exactly these bytes."""
    return path.is_file() and LocalFile(path).read(0, len(data) + 1) == data


def sync(descriptor: int) -> None:
    """Wait until the data is on the disk. On macOS, fsync leaves it in the drive's own cache."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # pyright: ignore[reportAttributeAccessIssue]
    except (AttributeError, OSError):  # another system, or a file system that lacks it
        os.fsync(descriptor)


@contextmanager
def _writing_back(descriptor: int, size: int) -> Iterator[None]:
    """Send the data to the disk while it is being written, so that the last sync is short."""
    if size < _WORTH_WRITING_BACK:
        yield
        return
    is_done = threading.Event()

    def write_back() -> None:
        while not is_done.wait(_WRITE_BACK_SECONDS):
            os.fsync(descriptor)

    with ThreadPoolExecutor(1, "glmtool-write-back") as thread:
        writing = thread.submit(write_back)
        try:
            yield
        finally:
            is_done.set()
    writing.result()  # the system reports a failed write only once


def _inherit_owner_and_mode(descriptor: int, replaced: Path, allowed: int) -> None:
    with suppress(FileNotFoundError):
        status = replaced.stat()
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # only root may give a file away
                os.fchown(descriptor, *owner)
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode) & allowed)


def _reserve(descriptor: int, size: int) -> None:
    """Claim the space now. Writes into it are also faster than writes into a hole."""
    os.ftruncate(descriptor, size)
    # Not posix_fallocate: where the file system cannot do this, glibc writes to every block.
    fallocate = getattr(ctypes.CDLL(None, use_errno=True), "fallocate", None)
    if fallocate and fallocate(descriptor, 0, ctypes.c_int64(0), ctypes.c_int64(size)):
        code = ctypes.get_errno()
        if code in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(code, os.strerror(code))
