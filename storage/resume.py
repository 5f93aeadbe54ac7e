"""A model's files that are written over several runs, or by several machines.

A hidden record beside them says what they are made from, and is also their ledger. Older files of
the name are removed before it is begun, and a file gets its name only once it is on the disk. So
while the record matches, each file that exists and is unchanged is finished.
"""

import fcntl
import glob
import json
import os
import random
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from ..report import BusyError, ChangedError, ExistsError, GlmtoolError, some_of
from .disk.input import LocalFile
from .disk.lock import busy_error, final_name, locked, remove_abandoned, try_lock
from .disk.output import check_output, sync
from .disk.ownership import Inputs, Ledger, require_apart, require_no_links
from .gguf.names import model_stem
from .gguf.splitting import FileLayout

RECORD_VERSION = 2
RECORD_SUFFIX = ".resume"
SOURCE, CONTENT, CONVERTER = "the source", "the source's content", "glmtool's version"
OPTIONS = "the options"
_SHARD_PATTERN = "-" + "[0-9]" * 5 + "-of-" + "[0-9]" * 5 + ".gguf"
_TRIES = 240  # half a minute, for a slow shared disk


def record_of(path: Path) -> Ledger:
    """Return the resume record of a model's file, whether it exists or not."""
    return Ledger(path.parent, f".{model_stem(path.name)}{RECORD_SUFFIX}")


def discard_record(path: Path) -> None:
    """Remove a file's resume record. A writer that does not resume must, as it makes it untrue."""
    if (record := record_of(path)).heading():
        record.path.unlink(missing_ok=True)


class Resumable:
    """The files of one model, and the record that says which of them are finished."""

    def __init__(
        self,
        files: Mapping[Path, FileLayout],
        identity: Mapping[str, str],
        *,
        force: bool,
        is_shared: bool = False,
        inputs: Inputs,
    ) -> None:
        """Name the files, and refuse any that is one of the `inputs`.

        `identity` has a digest for each thing that decides the bytes, named for messages.
        `is_shared`: other processes write some of the files at the same time.
        """
        self.files, self._force, self._is_shared = files, force, is_shared
        self._identity = {"version": RECORD_VERSION, **identity}
        self._first = first = next(iter(files))
        self.record = record_of(first)
        require_apart([*dict.fromkeys([*files, *self._existing()]), self.record.path], inputs)

    def survey(self) -> tuple[set[Path], dict[Path, int]]:
        """The files that are finished, and the sizes of older ones that would have to go."""
        existing: dict[Path, int] = {}
        for path in self._existing():
            with suppress(FileNotFoundError):  # another worker may be starting again
                existing[path] = path.lstat().st_size
        for path in self.files:
            check_output(path, 0, True)
        if not (self._force and self.record.path.is_file()) or self.record.path.is_symlink():
            self.record.require_usable()
        if not (changes := self._changes()):
            finished = {path for path in existing if self._is_finished(path)}
            changed = [path.name for path in existing if path not in finished]
            if changed and not self._force:
                raise ChangedError(
                    f"{some_of(changed)} changed after it was written.",
                    "Pass --force to replace it.",
                )
            if not (self._force and len(finished) == len(self.files) and not self._is_shared):
                return finished, {}
        elif existing and not self._force:
            raise self._refusal(min(existing), changes)
        require_no_links(existing)
        return set(), existing

    @contextmanager
    def claimed(self) -> Iterator[set[Path]]:
        """Keep out any run that would write other bytes. Yields the files that are finished."""
        self.record.path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.record.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        with ExitStack() as stack:
            stack.callback(os.close, descriptor)
            if self._is_shared:
                yield self._join(descriptor)
            else:
                stack.enter_context(locked(descriptor, self.record.path, self._first))
                yield self._begin(descriptor)

    def _join(self, descriptor: int) -> set[Path]:
        """Share the record with other workers. Whichever finds itself alone writes it first."""
        for _ in range(_TRIES):
            if try_lock(descriptor, fcntl.LOCK_SH) is not False and not self._changes():
                return self.survey()[0]
            try_lock(descriptor, fcntl.LOCK_UN)
            try:
                with locked(descriptor, self.record.path, self._first):
                    self._begin(descriptor)
            except BusyError:
                time.sleep(random.uniform(0, 0.25))
        raise busy_error(self._first)

    def _begin(self, descriptor: int) -> set[Path]:
        finished, outdated = self.survey()
        if outdated or self._changes():
            for partial in self._existing(".*.partial"):
                if final_name(partial.name):
                    remove_abandoned(partial)
            os.ftruncate(descriptor, 0)
            sync(descriptor)
            for path in outdated:
                path.unlink(missing_ok=True)
            _sync_folder(self.record.path.parent)
            os.pwrite(descriptor, json.dumps(self._identity).encode() + b"\n", 0)
            sync(descriptor)
            self.record = record_of(self._first)
        elif (self.record.heading() or {}).get("version") == 1:
            for path in self.files:  # its writer had one name for a partial file
                if self._is_as_planned(path, partial := path.with_name(f"{path.name}.partial")):
                    partial.unlink()
        return finished

    def _existing(self, suffix: str = "") -> list[Path]:
        """The model's files on disk, with any shards left from another split of the same name."""
        shards = glob.escape(model_stem(self._first.name)) + _SHARD_PATTERN
        patterns = (glob.escape(self._first.name) + suffix, shards + suffix)
        beside = self._first.parent.glob("*")  # this also finds a link that leads nowhere
        return sorted(path for path in beside if any(fnmatchcase(path.name, p) for p in patterns))

    def _changes(self) -> list[str]:
        """Name the parts of the identity in which the record differs."""
        recorded = dict(self.record.heading() or {})
        if recorded.get("version") == 1:  # it lacks the sample, and numbers glmtool differently
            recorded |= {key: self._identity.get(key) for key in ("version", CONTENT, CONVERTER)}
        return [key for key, value in self._identity.items() if recorded.get(key) != value]

    def _is_finished(self, path: Path) -> bool:
        """True if a file is as planned, and matches its receipt if it has one.

        It has none if version 1 wrote it, or if a network disk lost the line.
        """
        is_intact = self.record.vouches_for(path) or not self.record.knows(path)
        return is_intact and self._is_as_planned(path, path)

    def _is_as_planned(self, path: Path, written: Path) -> bool:
        file, layout = LocalFile(written), self.files.get(path)
        if layout is None or not written.is_file() or file.size() != layout.size:
            return False
        return file.read(0, len(layout.header)) == layout.header

    def _refusal(self, path: Path, changes: list[str]) -> GlmtoolError:
        if "version" in changes:
            return ExistsError(f"{path} already exists.", "Pass --force to replace it.")
        commit, hint = str((self.record.heading() or {}).get(SOURCE)), ""
        if SOURCE in changes and re.fullmatch("[0-9a-f]{40}", commit):
            hint = f" To go on from the same commit, pass --revision {commit}."
        elif SOURCE in changes and CONTENT not in changes:
            hint = " A copy of a folder counts as changed, unless it kept the files' times (cp -p)."
        named = [key for key in changes if key != CONTENT or SOURCE not in changes]
        return ChangedError(
            f"{path} cannot be resumed, because {' and '.join(named)} changed since it was "
            f"written.{hint} --force removes every shard and starts again."
        )


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    with suppress(OSError):
        sync(descriptor)
    os.close(descriptor)
