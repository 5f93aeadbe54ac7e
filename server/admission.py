"""Let requests in, within limits on their bodies and on their number."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from http import HTTPStatus

from starlette.requests import Request

from ..report import human_size
from ..storage.json_text import strict_loads
from .apis.dialect import Json
from .errors import ApiError, shutting_down

BODY_PAUSE_SECONDS = 30.0
BODY_SECONDS = 300.0
MAX_VALUES = 2_000_000


class Admission:
    """Counts the requests and the uploaded bytes that the server holds. For the event loop only."""

    def __init__(self, places: int, max_body: int) -> None:
        """`places` is how many requests may run or wait. An upload does not take one yet."""
        self._places, self._max_body = places, max_body
        self._upload_room = places * max_body
        self._waits: set[asyncio.Timeout] = set()
        self._is_closed = False

    async def read_body(self, request: Request) -> bytearray:
        """Read a request's body, within the limits on its size and its time."""
        self._require_size(int(request.headers.get("content-length", 0)))
        body, now = bytearray(), asyncio.get_running_loop().time
        end = now() + BODY_SECONDS
        try:
            async with asyncio.timeout(BODY_PAUSE_SECONDS) as deadline:
                async for chunk in request.stream():
                    body += chunk
                    self._upload_room -= len(chunk)
                    self._require_size(len(body))
                    if self._upload_room < 0:
                        raise _too_many("Too many uploads are in progress.")
                    deadline.reschedule(min(now() + BODY_PAUSE_SECONDS, end))
        except TimeoutError:
            message = (
                f"The body did not arrive in time. The limits are {BODY_SECONDS:g} s in all, "
                f"and {BODY_PAUSE_SECONDS:g} s for a pause."
            )
            raise ApiError(HTTPStatus.REQUEST_TIMEOUT, message) from None
        finally:
            self._upload_room += len(body)
        self._require_few_values(body)
        return body

    @contextmanager
    def place(self) -> Iterator[None]:
        """Hold one of the places for requests, or raise a 429 if none is free."""
        if not self._places:
            raise _too_many("Too many requests are waiting.")
        self._places -= 1
        try:
            yield
        finally:
            self._places += 1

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
