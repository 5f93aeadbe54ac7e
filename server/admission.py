"""Let requests in, within limits on their bodies, on their number and on each client's share."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor
from contextlib import asynccontextmanager, contextmanager
from http import HTTPStatus
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from starlette.requests import Request

from ..report import human_size
from ..storage.json_text import strict_loads
from .apis.dialect import Json
from .errors import ApiError, shutting_down

T = TypeVar("T")

BODY_PAUSE_SECONDS = 30.0
BODY_SECONDS = 300.0
MAX_VALUES = 2_000_000
LARGE_BODY = 1_000_000
_QUICK_BODY = 4096  # it is read in less time than a thread takes to wake
_THIS_MACHINE = ("127.0.0.1", "::1")


class Lane(NamedTuple):
    """Where one request's body is worked on."""

    lock: asyncio.Lock
    is_quick: bool

    async def run(self, work: Callable[[], T], threads: Executor | None = None) -> T:
        """Do work whose time grows with the body, so that the event loop is not held up."""
        if self.is_quick:
            return work()
        async with self.lock:
            return await asyncio.get_running_loop().run_in_executor(threads, work)


class Admission:
    """Counts the requests and the uploaded bytes that the server holds. For the event loop only."""

    def __init__(self) -> None:
        self._places = self._own_places = self._max_body = 0
        self._requests, self._uploaded = Counter[str](), Counter[str]()
        self._lanes: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._waits: set[asyncio.Timeout] = set()
        self._is_closed = False

    def set_limits(self, parallel: int, max_queue: int, max_body: int) -> None:
        """Let so many requests run and wait. No client gets the last quarter of the queue."""
        self._places, self._max_body = parallel + max_queue, max_body
        self._own_places = self._places - max_queue // 4

    async def read_body(self, request: Request) -> bytearray:
        """Read a request's body, within the limits on its size and its time."""
        self._require_size(int(request.headers.get("content-length", 0)))
        body, now = bytearray(), asyncio.get_running_loop().time
        end, client = now() + BODY_SECONDS, client_of(request)
        try:
            async with asyncio.timeout(BODY_PAUSE_SECONDS) as deadline:
                async for chunk in request.stream():
                    body += chunk
                    self._uploaded[client] += len(chunk)
                    self._require_size(len(body))
                    if self._is_over(self._uploaded, client, self._max_body):
                        raise _too_many("Too many uploads are in progress.")
                    deadline.reschedule(min(now() + BODY_PAUSE_SECONDS, end))
        except TimeoutError:
            message = (
                f"The body did not arrive in time. The limits are {BODY_SECONDS:g} s in all, "
                f"and {BODY_PAUSE_SECONDS:g} s for a pause."
            )
            raise ApiError(HTTPStatus.REQUEST_TIMEOUT, message) from None
        finally:
            self._uploaded -= Counter({client: len(body)})
        self._require_few_values(body)
        return body

    @contextmanager
    def place(self, client: str) -> Iterator[None]:
        """Hold one of the places for requests, or raise a 429 if none is free for this client."""
        self._requests[client] += 1
        try:
            if self._is_over(self._requests, client, 1):
                raise _too_many("Too many requests are waiting.")
            yield
        finally:
            self._requests -= Counter([client])

    def lane(self, client: str, size: int) -> Lane:
        """Return the lane for a client's body of this size.

        A client gets one thread for its large bodies and one for the rest, so others stay free.
        """
        lock = self._lanes.setdefault((client, size > LARGE_BODY), asyncio.Lock())
        return Lane(lock, is_quick=size <= _QUICK_BODY)

    @asynccontextmanager
    async def while_open(self) -> AsyncIterator[None]:
        """End the block with a 503 if `close` is called."""
        try:
            async with asyncio.timeout(0 if self._is_closed else None) as wait:
                self._waits.add(wait)
                try:
                    yield
                finally:
                    self._waits.discard(wait)
        except TimeoutError:
            raise shutting_down() from None

    def close(self) -> None:
        """End every `while_open` block, now and from now on."""
        self._is_closed = True
        for wait in self._waits:
            wait.reschedule(0)

    def _is_over(self, held: Counter[str], client: str, unit: int) -> bool:
        return held.total() > self._places * unit or held[client] > self._own_places * unit

    def _require_size(self, size: int) -> None:
        if size > self._max_body:
            limit = human_size(self._max_body)
            message = f"The body is over the limit of {limit}. --max-body-size raises it."
            raise ApiError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message, code="request_too_large")

    def _require_few_values(self, body: bytearray) -> None:
        """Parsing millions of tiny values would hold up every other request for many seconds."""
        limit = max(MAX_VALUES, self._max_body // 16)
        if sum(map(body.count, b",[{")) > limit:
            message = f"The body is over the limit of {limit:,} commas and opening brackets."
            raise ApiError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message, code="request_too_large")


def client_of(request: Request) -> str:
    """Tell clients apart by their address, and on this machine by their program too."""
    host = request.client.host if request.client else ""
    return f"{host} {request.headers.get('user-agent', '')}" if host in _THIS_MACHINE else host


def parse_body(body: bytearray) -> Json:
    """Parse a request's body, which must be a JSON object."""
    try:
        document = strict_loads(body.decode("utf-8-sig"), unique_keys=True)
    except ValueError as error:
        raise ApiError(400, f"The body is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise ApiError(400, "The body must be a JSON object.")
    return document


def _too_many(cause: str) -> ApiError:
    message = f"{cause} Try again, or raise --max-queue."
    return ApiError(HTTPStatus.TOO_MANY_REQUESTS, message, code="rate_limit_exceeded")
