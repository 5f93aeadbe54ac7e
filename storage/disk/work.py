"""Folders of work that can be made again: a search's measurements, rounded tensors, scratch files.

A file in one is ours if its ledger says so, or if its name is one that only glmtool makes. One of
ours that is damaged is made again. Anything else is left as it is, and the work moves aside.
"""

import os
import re
import secrets
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from ...report import BusyError, DiskError, GlmtoolError
from .input import LocalFile
from .lock import locked_folder, remove_all_abandoned, remove_if_empty
from .ownership import Ledger
from .places import cache_folder

_PATIENCE = 2.0  # seconds: a listing, or a run with nothing to measure, holds a folder only briefly
_SCRATCH = re.compile(r"[\w-]+\.glmtool-[0-9a-f]{12}\.\w+")
_FOLDERS_WITHOUT_LEDGER = re.compile(r"scratch|rounded-1-[0-9a-f]{12}")
_FILES_WITHOUT_LEDGER = {
    r"measurements\.json": b'{"version":1,',
    r"held-out\.logits": b"_logits_",
    r"imatrix-[0-9a-f]{12}\.gguf": b"GGUF",
    r"\.imatrix-[0-9a-f]{12}\.gguf\.resume": b"GGUF",
    r"scratch/(working-copy|trial)\.gguf": b"GGUF",
    r"rounded-1-\w+/state\.npz": b"PK",
    r"rounded-1-\w+/\d+\.tensor": b"",
}
"""How the files of an earlier glmtool are known: by their names, and their first bytes."""


class WorkFolder(Ledger):
    """A folder that this process has locked, with the ledger of its files."""

    @property
    def folder(self) -> Path:
        return self.path.parent

    def owns(self, path: Path) -> bool:
        """True of a file with the name and the size of one that we wrote, even if it is damaged."""
        sizes = [receipt.size for receipt in self._receipts().get(path.name, [])]
        return is_plain_file(path) and path.stat().st_size in sizes

    def is_intact(self, path: Path) -> bool:
        """Read all of a file, and return whether it is as we wrote it."""
        with suppress(GlmtoolError):
            receipts = self._receipts().get(path.name, [])
            return self.owns(path) and LocalFile(path).checksum() in {r.checksum for r in receipts}
        return False

    def scratch(self, name: str) -> Path:
        """Return a new path for a file that goes when the folder is next opened or closed."""
        stem, _, suffix = name.rpartition(".")
        return self.folder / f"{stem}.glmtool-{secrets.token_hex(6)}.{suffix}"

    def clear_scratch(self) -> None:
        remove_all_abandoned(self.folder)
        for path in list(self.folder.iterdir()):
            if _SCRATCH.fullmatch(path.name) and is_plain_file(path):
                path.unlink()

    def clear(self) -> None:
        """Remove every file of ours."""
        self.clear_scratch()
        for path in self.paths:
            self.remove(path)
        if self.heading():
            self.path.unlink()
            self._known, self._bytes_read = {}, 0

    def is_free(self, names: Collection[str]) -> bool:
        """True if nothing of the user's has one of these names."""
        paths = (self.folder / name for name in names)
        return self.heading() is not None and all(map(self.owns, filter(os.path.lexists, paths)))

    def take_from(self, other: "WorkFolder") -> None:
        """Move another folder's intact files here."""
        for path in filter(other.is_intact, other.paths):
            if not os.path.lexists(target := self.folder / path.name):
                self.add(target, path)
                path.rename(target)
        other.clear()


def search_folder() -> Path:
    """Return where work goes without --work-dir."""
    return cache_folder() / "search"


@contextmanager
def work_folder(wanted: Path, names: Collection[str]) -> Iterator[WorkFolder]:
    """Lock a folder for files of these names. It is removed afterwards if it is empty.

    If something of the user's is in the way, the work goes to `NAME-2`, and so on.
    """
    with ExitStack() as stack:
        blocked: list[WorkFolder] = []
        for number in count(1):
            folder = wanted if number == 1 else wanted.with_name(f"{wanted.name}-{number}")
            if os.path.lexists(folder) and not _is_plain_folder(folder):
                continue
            if (work := stack.enter_context(_opened(folder, _PATIENCE))).is_free(names):
                for other in blocked:
                    work.take_from(other)
                yield work
                return
            blocked.append(work)


@contextmanager
def scratch_file(name: str) -> Iterator[Path]:
    """Give a path for a large temporary file. What a kill leaves is removed by the next use."""
    for folder in _folders_in(home := cache_folder() / "scratch"):
        with suppress(BusyError, DiskError), _opened(folder):
            pass
    with _opened(home / f"{Path(name).stem}-{secrets.token_hex(4)}", _PATIENCE) as work:
        work.folder.chmod(0o700)
        yield work.scratch(name)


def work_folders() -> list[Path]:
    """Return the work folders in the cache, whether they are in use or not."""
    return [*_folders_in(search_folder()), *_folders_in(cache_folder() / "scratch")]


def remove_work_folder(folder: Path) -> None:
    """Remove our files from a work folder, and the folder if it is then empty.

    It raises `BusyError` if the folder is in use.
    """
    if not _is_plain_folder(folder):
        return
    with _opened(folder) as work, ExitStack() as stack:
        inner = [f for f in _folders_in(folder) if _FOLDERS_WITHOUT_LEDGER.fullmatch(f.name)]
        for each in inner:
            stack.enter_context(_opened(each))
        work.clear()
        for path in [path for each in (folder, *inner) for path in each.iterdir()]:
            if _is_ours_without_ledger(path, folder):
                path.unlink()


@contextmanager
def _opened(folder: Path, patience: float = 0) -> Iterator[WorkFolder]:
    """Lock a folder, and remove its scratch files before and after."""
    with ExitStack() as stack:
        try:
            stack.enter_context(locked_folder(folder, patience=patience))
        except OSError as error:
            raise DiskError(f"Cannot use {folder}: {error.strerror}.") from error
        (work := WorkFolder(folder)).clear_scratch()
        stack.callback(remove_if_empty, folder)
        stack.callback(work.clear_scratch)
        yield work


def _is_ours_without_ledger(path: Path, folder: Path) -> bool:
    name = path.relative_to(folder).as_posix()
    return is_plain_file(path) and any(
        re.fullmatch(rf"{pattern}\.partial", name)
        or (re.fullmatch(pattern, name) and LocalFile(path).read(0, len(start)) == start)
        for pattern, start in _FILES_WITHOUT_LEDGER.items()
    )


def _folders_in(home: Path) -> list[Path]:
    return sorted(filter(_is_plain_folder, home.glob("*")))


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def is_plain_file(path: Path) -> bool:
    """True for a regular file that is not a link."""
    return path.is_file() and not path.is_symlink()
