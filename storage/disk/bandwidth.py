"""Measure how fast a disk reads scattered pieces, as experts are read."""

import fcntl
import mmap
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from .room import nearest_existing

_PIECE = 2 << 20  # about one matrix of an expert
_SCRATCH = 64 * _PIECE
_MOST_PIECES = 4096
_READERS, _AT_ONCE = 4, 8  # the loader's threads, and what one layer has them read
_SECONDS = 0.5
_PAGES = ("MADV_HUGEPAGE", "MADV_NOHUGEPAGE")


def disk_bandwidth(place: Path) -> float:
    """Return the bytes a second at which a file is read, past the system's cache.

    For a folder, or a small file, a file with no name is written on that disk and read back.
    """
    if place.is_file() and place.stat().st_size >= _SCRATCH:
        with place.open("rb") as file:
            return _mixed_rate(file.fileno())
    folder = nearest_existing(place.resolve().parent if place.is_file() else place)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        _bypass_cache(file.fileno())
        with _buffer(_PIECE, _PAGES[0]) as piece:
            for _ in range(_SCRATCH // _PIECE):
                # Some disks compress blocks, or keep only one of those that are equal.
                piece[:] = random.randbytes(_PIECE)
                file.write(piece)
        os.fsync(file.fileno())
        return _mixed_rate(file.fileno())


def _mixed_rate(descriptor: int) -> float:
    """A virtual disk can fill huge pages five times as fast, and a full memory has only some."""
    _bypass_cache(descriptor)
    return statistics.geometric_mean(_read_rate(descriptor, pages) for pages in _PAGES)


def _read_rate(descriptor: int, pages: str) -> float:
    count = os.fstat(descriptor).st_size // _PIECE
    pieces, total = random.sample(range(count), min(count, _MOST_PIECES)), 0
    with _buffer(_AT_ONCE * _PIECE, pages) as buffer, ThreadPoolExecutor(_READERS) as pool:

        def read(slot: int, piece: int) -> int:
            with memoryview(buffer)[slot * _PIECE : (slot + 1) * _PIECE] as target:
                return os.preadv(descriptor, [target], piece * _PIECE)

        start = time.perf_counter()
        while pieces and time.perf_counter() - start < _SECONDS:
            total += sum(pool.map(read, range(_AT_ONCE), pieces))
            del pieces[:_AT_ONCE]
        return total / (time.perf_counter() - start)


def _buffer(size: int, pages: str) -> mmap.mmap:
    """Return memory that starts on a page, as a direct read needs."""
    buffer = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only Linux has huge pages, and not always
        buffer.madvise(getattr(mmap, pages))
    buffer.write(bytes(size))
    return buffer


def _bypass_cache(descriptor: int) -> None:
    with suppress(OSError):  # a file system in memory has no other way to read
        if no_cache := getattr(fcntl, "F_NOCACHE", None):  # macOS
            fcntl.fcntl(descriptor, no_cache, 1)
        else:
            fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
