"""Write a file so that it appears whole or not at all."""

import ctypes
import errno
import fcntl
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...report import DiskError, ExistsError, OptionError
from ..gguf.names import model_stem
from .input import LocalFile
from .lock import busy, try_lock
from .room import nearest_existing, require_room

RECORD_SUFFIX = ".resume"

Inputs = Collection[LocalFile]
"""The files that an output is made from."""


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


def partial_of(path: Path) -> Path:
    """The file while it is written. The name is fixed, so a run reclaims what a killed one left."""
    return path.with_name(path.name + ".partial")


def record_of(path: Path) -> Path:
    """The path of a file's resume record. A writer that does not resume must remove it."""
    return path.with_name(f".{model_stem(path.name)}{RECORD_SUFFIX}")


def require_apart(outputs: Iterable[Path], inputs: Inputs, *, in_place: bool = False) -> None:
    """Refuse an output, or its partial file or record, that is an input under any name or link."""
    by_inode = {_inode(file.path): file for file in inputs}
    for output in outputs:
        for path in (*([] if in_place else [output]), partial_of(output), record_of(output)):
            if (inode := _inode(path)) and inode in by_inode:
                raise OptionError(
                    f"Writing {output} would replace its input, {by_inode[inode]}.",
                    "Choose another path.",
                )


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        status = Path(os.path.realpath(path)).stat()  # new/../x will be x once new is made
    except OSError:
        return None
    return status.st_dev, status.st_ino


def check_output(path: Path, size: int, replace: bool) -> int:
    """Refuse now what would fail after the work. Returns how much more room it will take."""
    if path.exists() and not path.is_file():
        raise OptionError(f"{path} is not a regular file.", "Choose another path with -o.")
    if path.exists() and not replace:
        raise ExistsError(f"{path} already exists.", "Pass --force to replace it.")
    folder = nearest_existing(path.parent)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise DiskError(f"Cannot write {path}: {folder} is not a folder that you can write to.")
    with suppress(FileNotFoundError):
        size -= partial_of(path).stat().st_size
    require_room(str(path), {folder: size})
    return size


@contextmanager
def whole_file(
    path: Path, size: int, replace: bool, inputs: Inputs = (), *, in_place: bool = False
) -> Iterator[Output]:
    """Fill PATH.partial, then rename it. Any exception removes it and leaves PATH as it was.

    It is not renamed if one of `inputs` has changed. Only `in_place` lets PATH be one of them.
    With `replace` the data reaches the disk first, so that a power cut cannot lose both files.
    Otherwise it is left to the system, as cp leaves it: waiting would double a 16-bit conversion.
    """
    require_apart([path], inputs, in_place=in_place)
    check_output(path, size, replace)
    partial = partial_of(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(partial, path) as descriptor:
            try:
                _reserve(descriptor, size)
                yield Output(descriptor)
                if replace:
                    _inherit_owner_and_mode(descriptor, path)
                    sync(descriptor)
                os.close(os.dup(descriptor))  # a network disk reports a failed write on close
                for file in inputs:
                    file.require_unchanged()
                check_output(path, 0, replace)  # it may have appeared meanwhile
                partial.replace(path)
            except BaseException:
                partial.unlink(missing_ok=True)
                raise
    except OSError as error:
        raise DiskError(f"Cannot write {path}: {error.strerror}. Nothing was kept.") from error


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_bytes(path: Path, data: bytes) -> None:
    with whole_file(path, len(data), True) as file:
        file.write(0, data)


def sync(descriptor: int) -> None:
    """Wait until the data is on the disk. On macOS, fsync leaves it in the drive's own cache."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # pyright: ignore[reportAttributeAccessIssue]
    except (AttributeError, OSError):  # another system, or a file system that lacks it
        os.fsync(descriptor)


def _inherit_owner_and_mode(descriptor: int, replaced: Path) -> None:
    with suppress(FileNotFoundError):
        status = replaced.stat()
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # only root may give a file away
                os.fchown(descriptor, *owner)
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))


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
