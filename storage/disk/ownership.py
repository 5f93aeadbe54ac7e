"""The one rule for every write, delete and upload.

We touch only a file that we wrote and that is unchanged, unless the user forces it. A `Ledger`
tells which files those are. Whatever is forced:

- An input is never replaced by an output, and a model is never replaced by text.
- Saving to a link writes the file that it leads to, and the link stays.
- Deleting a link removes the link alone.
"""

import json
import os
import sys
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from ...report import DiskError, ExistsError, GlmtoolError, NotFoundError, OptionError
from .input import LocalFile, sample_of

LEDGER = ".glmtool-ledger"
_HEADING = {"format": "glmtool-ledger", "version": 1}
_LONGEST_HEADING = 4096

Inputs = Collection[LocalFile]
"""The files that an output is made from."""


class Receipt(NamedTuple):
    """What one file held when we wrote it."""

    size: int
    modified: int
    sample: str
    checksum: int

    @classmethod
    def of(cls, path: Path) -> Self:
        file = LocalFile(path)
        return cls(*file.stamp(), sample_of([file]), file.checksum())

    def describes(self, file: LocalFile) -> bool:
        """Compare with a file. All of it is read only if its time has changed, as in a copy."""
        size, modified = file.stamp()
        return (
            size == self.size
            and sample_of([file]) == self.sample
            and (modified == self.modified or file.checksum() == self.checksum)
        )


class Ledger:
    """The receipts of the files that we wrote in one folder. Any thread may use it.

    It is a file of JSON lines, a heading and then a receipt for each write. A receipt is added
    before its file gets its name and nothing is rewritten, so kills and other writers do no harm.
    """

    def __init__(self, folder: Path, name: str = LEDGER) -> None:
        self.path = folder / name
        self._known: dict[str, list[Receipt]] = {}
        self._bytes_read, self._reading = 0, threading.Lock()

    @property
    def paths(self) -> list[Path]:
        """Every path that it has a receipt for, whether the file is still there or not."""
        return [self.path.with_name(name) for name in list(self._receipts())]

    def knows(self, path: Path) -> bool:
        """True if we have written a file of this name, whatever has become of it."""
        return path.name in self._receipts()

    def owns(self, path: Path) -> bool:
        """True if this is a file that we wrote and that is unchanged. A link never is."""
        return not path.is_symlink() and self.vouches_for(path)

    def vouches_for(self, path: Path) -> bool:
        """True if the path gives bytes that we wrote, even through a link."""
        file, receipts = LocalFile(path), self._receipts().get(path.name, [])
        with suppress(GlmtoolError):
            return any(receipt.describes(file) for receipt in reversed(receipts))
        return False

    def add(self, path: Path, written: Path | None = None) -> None:
        """Note a file as ours. `written` is where its bytes are, if it lacks its name yet."""
        line = json.dumps({"name": path.name, **Receipt.of(written or path)._asdict()})
        self.require_usable()
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
        with os.fdopen(os.open(self.path, flags, 0o666), "ab", buffering=0) as file:
            # A line also begins with a break, so that one that was cut short spoils no other.
            file.write(f"{'' if file.tell() else json.dumps(_HEADING)}\n{line}\n".encode())
            os.fsync(file.fileno())

    def remove(self, path: Path) -> bool:
        """Delete a file if it is ours. Returns whether it is gone."""
        if self.owns(path):
            path.unlink(missing_ok=True)
        return not os.path.lexists(path)

    def heading(self) -> dict[str, Any] | None:
        """Return the first line. It is empty if there is none, and None if the file is not ours."""
        if self.path.is_symlink() or (self.path.exists() and not self.path.is_file()):
            return None
        if not (start := self._read(0, _LONGEST_HEADING)):
            return {}
        heading = _parsed(start.partition(b"\n")[0])
        is_ours = heading.get("format") == _HEADING["format"] or "glmtool's version" in heading
        return heading if is_ours else None

    def require_usable(self) -> None:
        if self.heading() is None:
            raise ExistsError(
                f"glmtool needs the name {self.path}, and what is there is damaged or not its own.",
                "Move it away, or choose another folder.",
            )

    def _receipts(self) -> dict[str, list[Receipt]]:
        """Read the lines that were added since the last look, by any process."""
        with self._reading:
            added = self._read(self._bytes_read, sys.maxsize) if self.heading() else b""
            self._bytes_read += len(whole := added.rpartition(b"\n")[0])
            for entry in map(_parsed, whole.split(b"\n")):
                if _is_plain(name := entry.pop("name", None)) and {*entry} == {*Receipt._fields}:
                    self._known.setdefault(name, []).append(Receipt(**entry))
            return self._known

    def _read(self, start: int, length: int) -> bytes:
        with suppress(NotFoundError):
            return LocalFile(self.path).read(start, length)
        return b""


def destination(path: Path) -> Path:
    """Return where bytes that are saved to a path go: the path, or the file that its link names."""
    if not path.is_symlink():
        return path
    target = Path(os.path.realpath(path))
    if target.is_symlink():
        raise DiskError(f"Cannot write {path}: it is a link that leads back to itself.")
    # A blob is named by its hash, and other revisions and programs trust that.
    if target.parent.name == "blobs" and target.parent.parent.name.startswith("models--"):
        raise OptionError(
            f"{path} is a file of the Hub's cache, which must stay as it was downloaded.",
            "Write a copy elsewhere, with -o.",
        )
    return target


def require_replaceable(path: Path, force: bool, ledger: Ledger | None = None) -> None:
    """Refuse to write over anything but our own unchanged file, unless the user forces it."""
    if destination(path).exists() and not path.is_file():
        raise OptionError(f"{path} is not a regular file.", "Choose another path.")
    if ledger:
        ledger.require_usable()
    if force or not os.path.lexists(path) or (ledger and ledger.owns(path)):
        return
    was_ours = ledger and ledger.knows(path)
    state = "was changed after glmtool wrote it" if was_ours else "already exists"
    raise ExistsError(f"{path} {state}.", "Pass --force to replace it.")


def is_gguf(path: Path) -> bool:
    """True if a file begins as a GGUF does."""
    with suppress(GlmtoolError):
        return LocalFile(path).read(0, 4) == b"GGUF"
    return False


def require_no_model(path: Path) -> None:
    """Refuse to write text over a GGUF, which no user means even with --force."""
    if is_gguf(path):
        raise OptionError(f"{path} is a GGUF, and text would replace it.", "Choose another path.")


def require_apart(outputs: Iterable[Path], inputs: Inputs) -> None:
    """Refuse an output that is an input or another output, under any name or link."""
    by_inode = {_inode(file.path): file for file in inputs}
    places: dict[str, Path] = {}
    for output in outputs:
        if (inode := _inode(output)) and inode in by_inode:
            raise OptionError(
                f"Writing {output} would replace its input, {by_inode[inode]}.",
                "Choose another path.",
            )
        if (place := os.path.realpath(output)) in places:
            raise OptionError(
                f"Two outputs would both be {places[place]}.", "Give each a path of its own."
            )
        places[place] = output


def require_no_links(paths: Iterable[Path]) -> None:
    """Refuse links among files that must be deleted before their successors are written."""
    if link := next(filter(Path.is_symlink, paths), None):
        raise ExistsError(
            f"{link} is a link, and glmtool neither replaces a link nor deletes what it leads to.",
            "Remove it, or choose another path.",
        )


def require_no_link_above(paths: Iterable[Path], root: Path) -> None:
    """Refuse to delete files under `root` that are reached through a link to a folder."""
    for path in paths:
        folders = (folder for folder in path.parents if root in folder.parents)
        if link := next(filter(Path.is_symlink, folders), None):
            raise OptionError(
                f"{path} lies behind the link {link}, and glmtool follows no link to delete.",
                "Remove the link or the file yourself.",
            )


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        status = Path(os.path.realpath(path)).stat()  # new/../x will be x once new is made
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _parsed(line: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(entry := json.loads(line), dict):
            return entry
    return {}


def _is_plain(name: object) -> bool:
    return isinstance(name, str) and name not in ("", ".", "..") and not {"/", "\0"} & set(name)
