"""Handle one request, from reading its body to sending the last byte of its response."""

import asyncio
import json
from dataclasses import dataclass
from functools import lru_cache, partial
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..chat import Reply
from ..report import Reporter, excerpt, human_size
from ..storage.json_text import strict_loads
from .apis.dialect import Dialect, Exchange, Json, Served
from .errors import ApiError, refusal
from .log import outcome_line
from .worker import EngineThread, ReplyJob

KEEP_ALIVE_SECONDS = 5.0
_CLIENT_LEFT = 499  # as nginx logs it
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold the stream back
]


@dataclass(kw_only=True)
class Service:
    """The model, the engine's thread and the limits that all requests share."""

    served: Served
    worker: EngineThread
    reporter: Reporter
    max_body: int
    places: int
    """How many more requests may run or wait."""


def json_response(document: Json, status: int = 200) -> Response:
    headers = {"retry-after": "1"} if status == 429 else {}
    return Response(json.dumps(document), status, headers, "application/json")


class Endpoint:
    """One API path. It is plain ASGI, because a FastAPI handler cannot see the client leave."""

    def __init__(self, service: Service, dialect: Dialect) -> None:
        self._service, self._dialect = service, dialect
        self._note_once = lru_cache(64)(service.reporter.notice)  # agents repeat it each turn

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, request = self._service, Request(scope, receive)
        try:
            if not service.places:
                message = "Too many requests are waiting. Try again, or raise --max-queue."
                raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, message, code="rate_limit_exceeded")
            service.places -= 1
            try:
                body = await _read_body(request, service.max_body)
                planned = await service.worker.plan(partial(self._read, body))
                if isinstance(planned, Exchange):
                    await self._answer(planned, request, send)
                else:
                    await json_response(planned)(scope, receive, send)
            finally:
                service.places += 1
        except ClientDisconnect:
            pass
        except Exception as error:
            refused = refusal(error)
            service.reporter.warning(f"{scope['path']} {refused.status}: {refused}")
            response = json_response(self._dialect.error_document(refused), refused.status)
            await response(scope, receive, send)

    def _read(self, body: bytes) -> Exchange | Json:
        try:
            document = strict_loads(body.decode("utf-8-sig"))
        except ValueError as error:
            raise ApiError(400, f"The body is not valid JSON: {error}.") from None
        if not isinstance(document, dict):
            raise ApiError(400, "The body must be a JSON object.")
        return self._dialect.read(document, self._service.served)

    async def _answer(self, exchange: Exchange, request: Request, send: Send) -> None:
        service, job = self._service, ReplyJob(exchange.turn, streams=exchange.streams)
        for kind in exchange.left_out:
            self._note_once(f"A tool of type {excerpt(kind)} is left out: only functions work.")
        watcher = asyncio.create_task(_watch(request.receive, job))
        service.worker.submit(job)
        error = None
        try:
            if exchange.streams:
                await _stream(exchange, job, send)
            else:
                reply = (await job.next_events())[-1]
                assert isinstance(reply, Reply)
                await json_response(exchange.document(reply))(request.scope, request.receive, send)
        except ApiError as ended:
            error = ended
            if exchange.streams:
                await _send_text(send, exchange.error_frame(error), more=False)
            else:
                response = json_response(self._dialect.error_document(error), error.status)
                await response(request.scope, request.receive, send)
        finally:
            watcher.cancel()
            service.worker.cancel(job)
            line = partial(outcome_line, request.scope["path"], job.turn, error)
            service.worker.later(lambda: service.reporter.notice(line()))


async def _stream(exchange: Exchange, job: ReplyJob, send: Send) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
    await _send_text(send, "".join(exchange.opening()))
    loop = asyncio.get_running_loop()
    deadline, is_over = loop.time() + KEEP_ALIVE_SECONDS, False
    while not is_over:
        try:
            async with asyncio.timeout_at(deadline):
                events = await job.next_events()
            is_over = isinstance(events[-1], Reply)
            text = "".join(frame for event in events for frame in exchange.frames(event))
        except TimeoutError:
            text = exchange.keep_alive()
        if text:
            await _send_text(send, text, more=not is_over)
            deadline = loop.time() + KEEP_ALIVE_SECONDS


async def _send_text(send: Send, text: str, *, more: bool = True) -> None:
    await send({"type": "http.response.body", "body": text.encode(), "more_body": more})


async def _watch(receive: Receive, job: ReplyJob) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    job.deliver(ApiError(_CLIENT_LEFT, "The client left."))


async def _read_body(request: Request, limit: int) -> bytes:
    too_large = ApiError(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        f"The body is over the limit of {human_size(limit)}. --max-body-size raises it.",
        code="request_too_large",
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)
