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

_PIECE = 2 << 20  # about one matrix of an expert
_SCRATCH = 64 * _PIECE
_MOST_PIECES = 4096
_READERS, _AT_ONCE = 4, 8  # the loader's threads, and what one layer has them read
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
        with _buffer(_PIECE) as piece:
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
    pieces, total = random.sample(range(count), min(count, _MOST_PIECES)), 0
    with _buffer(_AT_ONCE * _PIECE) as buffer, ThreadPoolExecutor(_READERS) as pool:

        def read(slot: int, piece: int) -> int:
            with memoryview(buffer)[slot * _PIECE : (slot + 1) * _PIECE] as target:
                return os.preadv(descriptor, [target], piece * _PIECE)

        start = time.perf_counter()
        while pieces and time.perf_counter() - start < _SECONDS:
            total += sum(pool.map(read, range(_AT_ONCE), pieces))
            del pieces[:_AT_ONCE]
        return total / (time.perf_counter() - start)


def _buffer(size: int) -> mmap.mmap:
    """Return memory like the loader's. A disk can fill huge pages several times as fast."""
    buffer = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only Linux has them, and not always
        buffer.madvise(mmap.MADV_HUGEPAGE)
    buffer.write(bytes(size))
    return buffer


def _bypass_cache(descriptor: int) -> None:
    with suppress(OSError):  # a file system in memory has no other way to read
        if no_cache := getattr(fcntl, "F_NOCACHE", None):  # macOS
            fcntl.fcntl(descriptor, no_cache, 1)
        else:
            fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
