"""Measure how fast a disk reads scattered pieces, as experts are read."""

import fcntl
import mmap
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from .room import nearest_existing

_PIECE = 1 << 20
_SCRATCH = 128 * _PIECE
_MOST_PIECES = 4096
_READERS = 4
_SECONDS = 0.5


def disk_bandwidth(place: Path) -> float:
    """Return the bytes a second at which a file is read, past the system's cache.

    For a folder, or a small file, a file with no name is written on that disk and read back.
    """
    if place.is_file() and place.stat().st_size >= _SCRATCH:
        with place.open("rb") as file:
            return _read_rate(file.fileno())
    folder = nearest_existing(place.resolve().parent if place.is_file() else place)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        _bypass_cache(file.fileno())
        with mmap.mmap(-1, _PIECE) as piece:
            for _ in range(_SCRATCH // _PIECE):
                piece[:] = random.randbytes(
                    _PIECE
                )  # some disks compress, or keep one of equal blocks
                file.write(piece)
        os.fsync(file.fileno())
        return _read_rate(file.fileno())


def _read_rate(descriptor: int) -> float:
    _bypass_cache(descriptor)
    count = os.fstat(descriptor).st_size // _PIECE
    pieces, start = random.sample(range(count), min(count, _MOST_PIECES)), time.perf_counter()

    def read(reader: int) -> int:
        total = 0
        with mmap.mmap(-1, _PIECE) as buffer:  # a direct read needs memory that starts on a page
            for piece in pieces[reader::_READERS]:
                total += os.preadv(descriptor, [buffer], piece * _PIECE)
                if time.perf_counter() - start > _SECONDS:
                    break
        return total

    with ThreadPoolExecutor(_READERS) as pool:
        return sum(pool.map(read, range(_READERS))) / (time.perf_counter() - start)


def _bypass_cache(descriptor: int) -> None:
    with suppress(OSError):  # a file system in memory has no other way to read
        if no_cache := getattr(fcntl, "F_NOCACHE", None):  # macOS
            fcntl.fcntl(descriptor, no_cache, 1)
        else:
            fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
