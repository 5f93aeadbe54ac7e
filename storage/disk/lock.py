"""Keep two processes from writing the same output."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...report import BusyError


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    """Take a lock without waiting. Returns False if another process holds it."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # some cluster file systems have no locks
        pass
    return True


def busy(path: Path) -> BusyError:
    return BusyError(f"Another process is writing {path}.", "Wait for it to finish.")


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if not try_lock(descriptor):
            raise busy(folder)
        yield
    finally:
        os.close(descriptor)
