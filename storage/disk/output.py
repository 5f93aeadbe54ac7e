"""Write a file so that it appears whole or not at all."""

import ctypes
import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ...report import DiskError, ExistsError, NoRoomError, OptionError, human_size
from ..source import read_into
from .lock import busy, try_lock


class Output:
    """A file of fixed size that any thread may write at any offset."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, offset: int, data: bytes | memoryview) -> None:
        view = memoryview(data).cast("B")
        done = 0
        while done < len(view):
            done += os.pwrite(self._descriptor, view[done:], offset + done)

    def copy(self, offset: int, source: Path, start: int, size: int) -> None:
        """Copy bytes from another file, inside the kernel where the file systems allow it."""
        with suppress(OSError, AttributeError), source.open("rb") as stream:
            descriptors = stream.fileno(), self._descriptor
            while size and (done := os.copy_file_range(*descriptors, size, start, offset)):
                offset, start, size = offset + done, start + done, size - done
        if size:
            read_into(rest := memoryview(bytearray(size)), source, start)
            self.write(offset, rest)


def check_output(path: Path, size: int, replace: bool) -> int:
    """Refuse now what would fail after the work. Returns how much more room it will take."""
    if path.exists() and not path.is_file():
        raise OptionError(f"{path} is not a regular file.", "Choose another path with -o.")
    if path.exists() and not replace:
        raise ExistsError(f"{path} already exists.", "Pass --force to replace it.")
    folder = _nearest_existing(path.parent)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise DiskError(f"Cannot write {path}: {folder} is not a folder that you can write to.")
    leftover = _partial(path)
    try:
        reclaimed = leftover.stat().st_size
    except FileNotFoundError:
        reclaimed = 0
    require_room(str(path), {folder: size - reclaimed})
    return size - reclaimed


def require_apart(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    sources = {path.resolve() for path in inputs if path}
    if clash := next((path for path in outputs if path.resolve() in sources), None):
        raise OptionError(f"The output would replace its input, {clash}.", "Choose another path.")


def require_room(what: str, needs: Mapping[Path, int]) -> None:
    """Refuse if a disk is too full. `needs` has the bytes that each path will take."""
    disks: dict[int, tuple[Path, int]] = {}
    for place, size in needs.items():
        folder = _nearest_existing(place)
        _, earlier = disks.get(folder.stat().st_dev, (folder, 0))
        disks[folder.stat().st_dev] = (folder, earlier + size)
    for folder, size in disks.values():
        if size > (free := shutil.disk_usage(folder).free):
            raise NoRoomError(
                f"{what} needs {human_size(size)} ({size:,} bytes), and the disk of {folder} has "
                f"{human_size(free)} ({free:,} bytes) free.",
                "Make room, or choose another disk.",
            )


def _nearest_existing(path: Path) -> Path:
    return next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())


@contextmanager
def whole_file(path: Path, size: int, replace: bool) -> Iterator[Output]:
    """Fill PATH.partial, then rename it. Any exception removes it and leaves PATH as it was.

    With `replace` the data reaches the disk first, so that a power cut cannot lose both files.
    Otherwise it is left to the system, as cp leaves it: waiting would double a 16-bit conversion.
    """
    check_output(path, size, replace)
    partial = _partial(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(partial, path) as descriptor:
            try:
                _reserve(descriptor, size)
                yield Output(descriptor)
                if replace and path.exists():
                    os.fchmod(descriptor, stat.S_IMODE(path.stat().st_mode))
                if replace:
                    os.fsync(descriptor)
                os.close(os.dup(descriptor))  # a network disk reports a failed write on close
                check_output(path, 0, replace)  # it may have appeared meanwhile
                partial.replace(path)
            except BaseException:
                partial.unlink(missing_ok=True)
                raise
    except OSError as error:
        raise DiskError(f"Cannot write {path}: {error.strerror}. Nothing was kept.") from error


def write_text(path: Path, text: str) -> None:
    data = text.encode(errors="replace")
    with whole_file(path, len(data), True) as file:
        file.write(0, data)


def _partial(path: Path) -> Path:
    # A fixed name, so that the next run reclaims what a killed one left.
    return path.with_name(path.name + ".partial")


@contextmanager
def _locked(partial: Path, path: Path) -> Iterator[int]:
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        # The last holder may have renamed the file between our open and our lock.
        if not (try_lock(descriptor) and _is_named(descriptor, partial)):
            raise busy(path)
        yield descriptor
    finally:
        os.close(descriptor)


def _is_named(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _reserve(descriptor: int, size: int) -> None:
    """Claim the space now. Writes into it are also faster than writes into a hole."""
    os.ftruncate(descriptor, 0)
    os.ftruncate(descriptor, size)
    # Not posix_fallocate: where the file system cannot do this, glibc writes to every block.
    fallocate = getattr(ctypes.CDLL(None, use_errno=True), "fallocate", None)
    if fallocate and fallocate(descriptor, 0, ctypes.c_int64(0), ctypes.c_int64(size)):
        code = ctypes.get_errno()
        if code in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(code, os.strerror(code))
