"""A temporary file that other processes can open, and that even a kill does not leave behind."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_DESCRIPTORS = Path("/proc/self/fd")


@contextmanager
def temporary_file() -> Iterator[tuple[IO[bytes], Path]]:
    """Yield an open file in TMPDIR, and a path that leads to it for as long as it is open."""
    # macOS has no /proc, and Linux gives root that of a process with added privileges.
    if _DESCRIPTORS.is_dir() and _DESCRIPTORS.stat().st_uid == os.geteuid():
        with tempfile.TemporaryFile() as file:
            yield file, _DESCRIPTORS.resolve() / str(file.fileno())
    else:
        with tempfile.NamedTemporaryFile(prefix="glmtool-") as file:
            yield file, Path(file.name)
