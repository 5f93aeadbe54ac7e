"""Keep new packages beside the installed ones, and move them in once they are proven.

Nothing installed changes before that. A move that was killed is finished by the next run.
"""

import csv
import fcntl
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...report import Reporter, SetupError
from ...system.interrupt import deferred_interrupt
from ...system.packages import installed
from ..cuda_runtime import BINDING_NAME


class StagingArea:
    """A hidden folder in site-packages, so that a move is only a rename of each file."""

    def __init__(self) -> None:
        present, is_virtual = installed(BINDING_NAME), sys.prefix != sys.base_prefix
        beside = present and not is_virtual and present.locate_file("")
        self._site = Path(str(beside or sysconfig.get_path("platlib")))
        self._work = self._site / ".glmtool-install"
        self._proven = self._work / "proven"

    @contextmanager
    def locked(self, reporter: Reporter) -> Iterator[None]:
        """Wait to be the only one that installs, and finish or remove what a killed one left."""
        if not os.access(self._site, os.W_OK):  # which is an error only if there is work to do
            yield
            return
        with self._work.with_suffix(".lock").open("a") as lock:
            with suppress(OSError):  # the file system has no locks
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    reporter.notice("Waiting for another glmtool to finish installing llama.cpp.")
                    fcntl.flock(lock, fcntl.LOCK_EX)
            self._finish()
            yield

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Give an empty folder for packages. It is new, as a killed run's pip may still write."""
        if not os.access(self._site, os.W_OK):
            raise SetupError(
                f"{self._site} cannot be written.",
                "Run this as its owner, or install glmtool in an environment of your own.",
            )
        self._work.mkdir(exist_ok=True)
        try:
            (staged := Path(tempfile.mkdtemp(dir=self._work)) / "packages").mkdir()
            yield staged
        finally:
            self._finish()

    def accept(self, staged: Path) -> None:
        """Have these packages replace the installed ones when their `folder` block ends."""
        for path in filter(Path.is_file, staged.rglob("*")):
            with path.open("rb") as file:  # or a power cut could leave empty files in their place
                os.fsync(file.fileno())
        staged.rename(self._proven)

    def _finish(self) -> None:
        with deferred_interrupt():
            for record in sorted(self._proven.glob("*.dist-info/RECORD"), reverse=True):
                self._move(record)  # NVIDIA's first, and then the binding that needs them
        shutil.rmtree(self._work, ignore_errors=True)

    def _move(self, record: Path) -> None:
        """Replace one package. Its RECORD moves last, so this can be done again after a kill."""
        info, files = record.parent.name, _listed(record)
        for old in list(self._site.glob(f"{info.partition('-')[0]}-*.dist-info")):
            for name in _listed(old / "RECORD") - files - {Path(old.name, "RECORD")}:
                (self._site / name).unlink(missing_ok=True)
            if old.name != info:
                shutil.rmtree(old)
        for name in sorted(files, key=lambda name: (name.parts[0] == info, name.name == "RECORD")):
            if (self._proven / name).exists():
                (self._site / name).parent.mkdir(parents=True, exist_ok=True)
                (self._proven / name).replace(self._site / name)


def _listed(record: Path) -> set[Path]:
    """Read a package's list of its files, less any outside site-packages."""
    rows = csv.reader(record.read_text("utf-8").splitlines() if record.exists() else ())
    paths = (Path(row[0]) for row in rows if row)
    return {path for path in paths if not path.is_absolute() and ".." not in path.parts}
