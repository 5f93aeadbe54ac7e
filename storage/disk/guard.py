"""Keep a model that is mapped into memory from being read while its files are overwritten.

A reader of a mapped file sees each write at once, and is killed if the file is cut short. Linux
lets it take a lease, which makes any writer wait until the reader has let go. Where there is no
lease, as on another user's file, the files' sizes and times are still compared around each read.
"""

import fcntl
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from ...report import ChangedError
from .input import LocalFile

_POLL_SECONDS = 0.1


class FileGuard:
    """Watches files from a thread of its own. Once one has changed, every read is refused."""

    def __init__(self, files: Sequence[LocalFile] = ()) -> None:
        self.interrupt: Callable[[], None] = lambda: None
        """Called from the guard's thread to end a read in progress, for which a writer waits."""
        self._files, self._leased = files, list(filter(_take_lease, files))
        self._changed: LocalFile | None = None
        self._reading, self._is_closed = threading.RLock(), threading.Event()
        if self._leased:
            threading.Thread(target=self._watch, name="glmtool-guard", daemon=True).start()

    @property
    def is_outdated(self) -> bool:
        """True if loading the same paths again could give another model."""
        return bool(self._changed) or any(f.is_modified() or f.is_replaced() for f in self._files)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Span a use of the mapped memory. A failure that a change caused is reported as that."""
        with self._reading:
            self.require_unchanged()
            try:
                yield
            except Exception:
                self.require_unchanged()
                raise

    def require_unchanged(self) -> None:
        """Refuse a file that was written to.

        One that was only replaced or deleted passes, since what is mapped stays whole.
        """
        self._changed = self._changed or next(filter(LocalFile.is_modified, self._files), None)
        if self._changed:
            raise ChangedError(
                f"{self._changed} was opened for writing while it was loaded.",
                "Try again once it is whole.",
            )

    def close(self) -> None:
        self._is_closed.set()
        self._release()

    def _watch(self) -> None:
        while not (self._changed or self._is_closed.wait(_POLL_SECONDS)):
            if wanted := next(filter(_is_wanted, self._leased), None):
                self._changed = wanted
                self.interrupt()
        self._release()

    def _release(self) -> None:
        with self._reading:
            for file in self._leased:
                with suppress(OSError):  # it has been released, or taken back
                    fcntl.fcntl(file.descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def _take_lease(file: LocalFile) -> bool:
    try:
        # A writer is announced by a signal. The usual one ends a process, and this one is ignored.
        fcntl.fcntl(file.descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file.descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except (AttributeError, OSError):
        return False
    return True


def _is_wanted(file: LocalFile) -> bool:
    return fcntl.fcntl(file.descriptor, fcntl.F_GETLEASE) == fcntl.F_UNLCK
