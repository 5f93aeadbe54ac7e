"""Keep two processes from writing the same output.

A writer claims a path by making `NAME.HOST-PID.partial` beside it, and locking that. Only glmtool
makes such names, so the file is ours to remove once its writer is gone. Where the file system has
no locks, the name still tells whether the writer lives.

The lock is flock on that file and not filelock, since workers share one and no lock file is left.
"""

import fcntl
import os
import random
import re
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from ...report import BusyError

_PARTIAL = re.compile(r"(?s)(?P<name>.+)\.(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})\.partial")
_TRIES = 8
_PAUSE = 0.02


class Partial(NamedTuple):
    """A file that this process is writing, and has locked."""

    path: Path
    descriptor: int


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool | None:
    """Take a lock without waiting. False if another holds it, and None if the disk has no locks."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def busy_error(path: Path) -> BusyError:
    """Return the error for an output that another process is writing."""
    return BusyError(f"Another process is writing {path}.", "Wait for it to finish.")


def final_name(name: str) -> str | None:
    """Return the name that a partial file will get, or None if this is no partial file's name."""
    return found["name"] if (found := _PARTIAL.fullmatch(name)) else None


def partials_of(path: Path) -> list[Path]:
    """Return the partial files of a path, whether their writers live or not."""
    with suppress(FileNotFoundError, NotADirectoryError):
        names = (each.name for each in os.scandir(path.parent) if not each.is_symlink())
        return [path.with_name(name) for name in names if final_name(name) == path.name]
    return []


def is_being_written(partial: Path) -> bool:
    """True if a partial file's writer still lives."""
    with suppress(FileNotFoundError), partial.open("rb") as file:
        return _is_held(file.fileno(), partial)
    return False


def remove_abandoned(partial: Path) -> None:
    """Remove a partial file that a killed process left. Refuses one that is being written."""
    with suppress(FileNotFoundError), partial.open("rb") as file:
        if _is_held(file.fileno(), partial):
            raise BusyError(
                f"Another process is writing {partial}.",
                "Wait for it to finish. If it was killed on another machine, delete that file.",
            )
        partial.unlink()


def remove_all_abandoned(folder: Path) -> None:
    """Remove every partial file in a folder whose writer is gone."""
    for path in folder.glob("*.partial"):
        if final_name(path.name) and not path.is_symlink():
            with suppress(BusyError):
                remove_abandoned(path)


@contextmanager
def claimed(path: Path, mode: int = 0o666) -> Iterator[Partial]:
    """Become a path's only writer. The partial file is removed, unless it has been renamed."""
    own = path.with_name(f"{path.name}.{_host()}-{os.getpid()}.partial")
    for _ in range(_TRIES):
        for other in partials_of(path):
            remove_abandoned(other)
        try:
            descriptor = os.open(own, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        except FileExistsError:  # another thread was faster
            break
        try:
            # Two that start at the same instant see each other here, and both try again.
            is_locked = try_lock(descriptor) is not False and _is_named(descriptor, own)
            if is_locked and partials_of(path) == [own]:
                yield Partial(own, descriptor)
                return
        finally:
            if _is_named(descriptor, own):
                own.unlink()
            os.close(descriptor)
        time.sleep(random.uniform(0, _PAUSE))
    raise busy_error(path)


@contextmanager
def locked(descriptor: int, path: Path, output: Path) -> Iterator[None]:
    """Hold the only lock on an open file or folder, until it is closed, to write `output`."""
    match try_lock(descriptor):
        case True:
            yield
        case False:
            raise busy_error(output)
        case None:
            with claimed(path / ".lock" if path.is_dir() else path):
                yield


@contextmanager
def locked_folder(folder: Path, *, patience: float = 0) -> Iterator[None]:
    """Make a folder and lock it. `patience` is how many seconds to wait for another holder."""
    deadline, is_held = time.monotonic() + patience, False
    while not is_held:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            with locked(descriptor, folder, folder):
                # The last holder may have removed the folder between our open and our lock.
                if is_held := _is_named(descriptor, folder):
                    yield
        except BusyError:
            if is_held or time.monotonic() >= deadline:
                raise
            time.sleep(random.uniform(0, 5 * _PAUSE))
        finally:
            os.close(descriptor)


def remove_if_empty(folder: Path) -> None:
    """Remove a folder that this process has locked, if nothing else is in it."""
    with suppress(OSError):
        if all(final_name(path.name) == ".lock" for path in folder.iterdir()):
            for lock in folder.iterdir():  # our own, where the file system has no locks
                lock.unlink()
            folder.rmdir()


def _is_held(descriptor: int, partial: Path) -> bool:
    if (is_free := try_lock(descriptor, fcntl.LOCK_SH)) is not None:
        return not is_free
    writer = _PARTIAL.fullmatch(partial.name)
    return not writer or writer["host"] != _host() or psutil.pid_exists(int(writer["pid"]))


def _host() -> str:
    return f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"


def _is_named(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
