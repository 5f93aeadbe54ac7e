"""Download a large file into huggingface_hub's cache, so that it can go on after an interruption.

huggingface_hub drops what it has received whenever it fails. Here the ranges are appended in their
order to BLOB.incomplete, so that the length of that file is all that a later run needs to know.
"""

import hashlib
import os
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from huggingface_hub.utils import WeakFileLock

from ...report import Advance, DamagedError
from .stored import lock_of

PIECE = 8 << 20
_CONNECTIONS = 8

FetchRange = Callable[[int, int, threading.Event], bytearray]
"""Takes a start, a length, and an event that ends the request early."""


def part_of(blob: Path) -> Path:
    """Return the file that holds a blob's beginning while it is downloaded."""
    return blob.with_suffix(".incomplete")


def bytes_kept(blob: Path, size: int) -> int:
    """Return how much of a blob of this size an earlier download has left."""
    part = part_of(blob)
    kept = part.stat().st_size if part.is_file() and not part.is_symlink() else 0
    return kept if kept <= size else 0


def download_blob(
    blob: Path, size: int, fetch: FetchRange, advance: Advance, *, wanted: str, force: bool
) -> None:
    """Fetch what is missing of a blob, and check the whole against the SHA-256 that names it.

    Of two processes that want the same blob, the second waits and then finds it there.
    """
    for folder in (blob.parent, lock_of(blob).parent):
        folder.mkdir(parents=True, exist_ok=True)
    with WeakFileLock(lock_of(blob)):
        if blob.exists() and not force:
            return
        if not (kept := bytes_kept(blob, size)):
            part_of(blob).unlink(missing_ok=True)
        digest = hashlib.sha256()
        with part_of(blob).open("a+b") as part, closing(_pieces(fetch, kept, size)) as pieces:
            part.seek(0)
            while piece := part.read(PIECE):
                digest.update(piece)
                advance(len(piece))
            for piece in pieces:
                part.write(piece)
                part.flush()
                digest.update(piece)
                advance(len(piece))
            os.fsync(part.fileno())
        if digest.hexdigest() != blob.name:
            part_of(blob).unlink()
            raise wrong_hash(wanted)
        part_of(blob).replace(blob)


def wrong_hash(wanted: str) -> DamagedError:
    """Return the error for a download that was removed because of its hash."""
    return DamagedError(
        f"The download of {wanted} does not have the SHA-256 that the Hub gives, and was removed.",
        "Run the command again.",
    )


def _pieces(fetch: FetchRange, start: int, size: int) -> Generator[bytearray, None, None]:
    """Yield the rest of a file in order, while the next few pieces are on their way."""
    stopping, coming = threading.Event(), deque()
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        try:
            for at in range(start, size, PIECE):
                coming.append(pool.submit(fetch, at, PIECE, stopping))
                if len(coming) == _CONNECTIONS:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()
        finally:
            stopping.set()
