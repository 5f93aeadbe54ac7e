"""A model's files that are written over several runs, or by several machines.

A hidden record beside them says what they are made from. Older files of the name are removed before
it is written, and a file gets its name only once it is on the disk. So while the record matches,
each file that exists is finished.
"""

import fcntl
import glob
import json
import os
import random
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ...report import ChangedError, ExistsError, GlmtoolError, some_of
from ..gguf.names import model_stem
from ..gguf.splitting import FileLayout
from .input import LocalFile
from .lock import busy, try_lock
from .output import Inputs, check_output, record_of, require_apart, sync

RECORD_VERSION = 1
SOURCE = "the source"
_SHARD_PATTERN = "-" + "[0-9]" * 5 + "-of-" + "[0-9]" * 5 + ".gguf"
_TRIES = 240  # half a minute, for a slow shared disk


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
        """`identity` has a digest for each thing that decides the bytes, named for messages.

        `is_shared`: other processes write some of the files at the same time.
        """
        self.files, self._force, self._is_shared = files, force, is_shared
        self._identity = {"version": RECORD_VERSION, **identity}
        self._first = first = next(iter(files))
        self.record = record_of(first)
        leftovers = self._existing(".partial")
        require_apart([*files, *self._existing(), *leftovers], inputs)

    def survey(self) -> tuple[set[Path], dict[Path, int]]:
        """The files that are finished, and the sizes of older ones that would have to go."""
        existing: dict[Path, int] = {}
        for path in self._existing():
            with suppress(FileNotFoundError):  # another worker may be starting again
                existing[path] = path.stat().st_size
        recorded = self._recorded()
        for path in self.files:
            check_output(path, 0, True)
        if recorded == self._identity:
            finished = {path for path in existing if self._is_as_planned(path)}
            changed = [path.name for path in existing if path not in finished]
            if changed and not self._force:
                raise ChangedError(
                    f"{some_of(changed)} changed after it was written.",
                    "Pass --force to replace it.",
                )
            starts_over = self._force and len(finished) == len(self.files) and not self._is_shared
            return (set(), existing) if starts_over else (finished, {})
        if existing and not self._force:
            raise self._refusal(min(existing), recorded)
        return set(), existing

    @contextmanager
    def claimed(self) -> Iterator[set[Path]]:
        """Keep out any run that would write other bytes. Yields the files that are finished."""
        self.record.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.record, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            yield self._join(descriptor) if self._is_shared else self._take(descriptor)
        finally:
            os.close(descriptor)

    def _take(self, descriptor: int) -> set[Path]:
        if not try_lock(descriptor, fcntl.LOCK_EX):
            raise busy(self._first)
        return self._begin(descriptor)

    def _join(self, descriptor: int) -> set[Path]:
        """Workers start together. Whichever finds itself alone writes the record for the rest."""
        for _ in range(_TRIES):
            if try_lock(descriptor, fcntl.LOCK_SH) and self._recorded() == self._identity:
                return self.survey()[0]
            try_lock(descriptor, fcntl.LOCK_UN)
            if try_lock(descriptor, fcntl.LOCK_EX):
                self._begin(descriptor)
            else:
                time.sleep(random.uniform(0, 0.25))
        raise busy(self._first)

    def _begin(self, descriptor: int) -> set[Path]:
        finished, outdated = self.survey()
        if outdated or self._recorded() != self._identity:
            os.ftruncate(descriptor, 0)
            sync(descriptor)
            for path in (*outdated, *self._existing(".partial")):
                path.unlink(missing_ok=True)
            _sync_folder(self.record.parent)
            os.pwrite(descriptor, json.dumps(self._identity).encode(), 0)
            sync(descriptor)
        return finished

    def _existing(self, suffix: str = "") -> list[Path]:
        """The model's files on disk, with any shards left from another split of the same name."""
        pattern = glob.escape(model_stem(self._first.name)) + _SHARD_PATTERN + suffix
        ours = (path.with_name(path.name + suffix) for path in self.files)
        return sorted({*self._first.parent.glob(pattern), *filter(Path.exists, ours)})

    def _recorded(self) -> dict[str, object]:
        try:
            recorded = json.loads(LocalFile(self.record).read(0, 4096))
        except (GlmtoolError, ValueError, RecursionError):
            return {}
        return recorded if isinstance(recorded, dict) else {}

    def _is_as_planned(self, path: Path) -> bool:
        file, layout = LocalFile(path), self.files.get(path)
        if layout is None or file.size() != layout.size:
            return False
        return file.read(0, len(layout.header)) == layout.header

    def _refusal(self, path: Path, recorded: Mapping[str, object]) -> GlmtoolError:
        if recorded.get("version") != RECORD_VERSION:
            return ExistsError(f"{path} already exists.", "Pass --force to replace it.")
        changed = [key for key, value in self._identity.items() if recorded.get(key) != value]
        hint = ""
        if SOURCE in changed and re.fullmatch("[0-9a-f]{40}", commit := str(recorded.get(SOURCE))):
            hint = f" To go on from the same commit, pass --revision {commit}."
        elif SOURCE in changed:
            hint = " A copy of a folder counts as changed, unless it kept the files' times (cp -p)."
        return ChangedError(
            f"{path} cannot be resumed, because {' and '.join(changed)} changed since it was "
            f"written.{hint} --force removes every shard and starts again."
        )


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    with suppress(OSError):
        sync(descriptor)
    os.close(descriptor)
