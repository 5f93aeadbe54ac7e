"""Fetch the bytes of remote files ahead of their use, in few and large requests."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

from cachetools import LRUCache, cachedmethod

from ..report import HubError

WINDOW = 64 << 20
"""The schedule is cut into windows of this many bytes, and each is joined into requests."""
_WINDOWS_AHEAD = 4
_LARGEST_REQUEST = 32 << 20
_GAP_WORTH_FETCHING = 1 << 18
_CONNECTIONS = 8
_REMEMBERED = 32 << 20

Fetch = Callable[[str, int, int, threading.Event | None], bytearray]
"""Fetches a range, given a file, a start and a length. It gives up once the event is set."""


class Remote:
    """Reads one repository's files. Bytes that were not fetched ahead are fetched on demand."""

    def __init__(self, fetch: Fetch) -> None:
        self.fetch = fetch
        self.ahead: list[_Request] = []
        self.stopping: threading.Event | None = None
        self._lock = threading.Lock()
        self._recent: LRUCache[tuple[str, int, int], bytearray] = LRUCache(_REMEMBERED, len)

    def read_into(self, buffer: memoryview, file: str, start: int) -> None:
        view, end = buffer.cast("B"), start + buffer.nbytes
        while start < end:
            piece = self._piece(file, start, end)
            if not piece:
                raise HubError(f"{file} on the Hub is shorter than its header says.")
            view[: len(piece)] = piece
            view, start = view[len(piece) :], start + len(piece)

    def _piece(self, file: str, start: int, end: int) -> memoryview:
        for span, data in self.ahead:
            if span.file == file and span.start <= start < span.start + span.size:
                return memoryview(data.result())[start - span.start : end - span.start]
        return memoryview(self._fetch_now(file, start, end))

    # Some ranges are read many times, such as an FP8 tensor's scales by each of its chunks.
    @cachedmethod(lambda self: self._recent, lock=lambda self: self._lock)
    def _fetch_now(self, file: str, start: int, end: int) -> bytearray:
        return self.fetch(file, start, end - start, self.stopping)


class Span(NamedTuple):
    """A range of one file that is going to be read."""

    remote: Remote | None
    """None if the file is on this machine. Its bytes still count in the schedule."""
    file: str
    start: int
    size: int


class _Request(NamedTuple):
    """A span that is being fetched ahead."""

    span: Span
    data: Future[bytearray]


class Prefetcher:
    """Fetches ahead of a reader, given the spans in the order that it will read them."""

    def __init__(self, schedule: Iterable[Span]) -> None:
        self._windows = enumerate(_windows(schedule))
        self._held: deque[tuple[int, list[_Request]]] = deque()
        self._remotes: set[Remote] = set()
        self._pool = ThreadPoolExecutor(_CONNECTIONS, "Prefetch")
        self._stopping = threading.Event()
        self._current = -1

    def reach(self, position: int) -> None:
        """Note that the reader is `position` bytes into the schedule. This is not thread-safe."""
        if (current := position // WINDOW) == self._current:
            return
        self._current = current
        while self._held and self._held[0][0] < current - 1:  # slower threads may be one behind
            self._held.popleft()
        while not self._held or self._held[-1][0] < current + _WINDOWS_AHEAD:
            if (window := next(self._windows, None)) is None:
                break
            self._held.append((window[0], list(map(self._request, _joined(window[1])))))
        requests = [request for _, held in self._held for request in held]
        for remote in self._remotes:
            remote.ahead = [request for request in requests if request.span.remote is remote]

    def stop(self) -> None:
        self._stopping.set()

    def close(self) -> None:
        self.stop()
        self._pool.shutdown(cancel_futures=True)
        for remote in self._remotes:
            remote.ahead, remote.stopping = [], None

    def _request(self, span: Span) -> _Request:
        assert span.remote
        self._remotes.add(span.remote)
        span.remote.stopping = self._stopping
        return _Request(span, self._pool.submit(span.remote.fetch, *span[1:], self._stopping))


def _windows(schedule: Iterable[Span]) -> Iterator[list[Span]]:
    window, room = [], WINDOW
    for remote, file, start, size in schedule:
        while size:
            taken = min(size, room)
            window.append(Span(remote, file, start, taken))
            start, size, room = start + taken, size - taken, room - taken
            if not room:
                yield window
                window, room = [], WINDOW
    yield window


def _joined(window: list[Span]) -> Iterator[Span]:
    """Sort a window's spans into their order in the files, and join neighbours into requests."""
    ordered = sorted((s for s in window if s.remote), key=lambda s: (id(s.remote), s.file, s.start))
    for (remote, file), spans in groupby(ordered, lambda span: span[:2]):
        runs: list[list[int]] = []
        for _, _, start, size in spans:
            if runs and start <= runs[-1][1] + _GAP_WORTH_FETCHING:
                runs[-1][1] = max(runs[-1][1], start + size)
            else:
                runs.append([start, start + size])
        for first, end in runs:
            for start in range(first, end, _LARGEST_REQUEST):
                yield Span(remote, file, start, min(_LARGEST_REQUEST, end - start))
