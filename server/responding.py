"""Handle one request, from reading its body to sending the last byte of its response."""

import asyncio
import json
from dataclasses import dataclass
from functools import lru_cache, partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..report import Reporter
from .admission import Admission, parse_body
from .apis.dialect import Dialect, Exchange, Json, Served
from .errors import ApiError, refusal
from .log import omission_lines, one_line, outcome_line
from .worker import EngineThread, ReplyJob

KEEP_ALIVE_SECONDS = 5.0
_CLIENT_LEFT = 499  # as nginx logs it
_STATUS_HEADERS = {408: {"connection": "close"}, 429: {"retry-after": "1"}}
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
    admission: Admission


def json_response(document: Json, status: int = 200) -> Response:
    return Response(json.dumps(document), status, _STATUS_HEADERS.get(status), "application/json")


class Endpoint:
    """One API path. It is plain ASGI, because a FastAPI handler cannot see the client leave."""

    def __init__(self, service: Service, dialect: Dialect) -> None:
        self._service, self._dialect = service, dialect
        self._note_once = lru_cache(64)(service.reporter.notice)  # agents repeat it each turn

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, request = self._service, Request(scope, receive)
        admission = service.admission
        try:
            async with admission.while_open():
                body = await admission.read_body(request)
            with admission.place():
                async with admission.while_open():
                    planned = await self._plan(body)
                if isinstance(planned, Exchange):
                    await self._answer(planned, request, send)
                else:
                    await json_response(planned)(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            refused = refusal(error)
            service.reporter.warning(one_line(f"{scope['path']} {refused.status}: {refused}"))
            response = json_response(self._dialect.error_document(refused), refused.status)
            await response(scope, receive, send)

    async def _plan(self, body: bytearray) -> Exchange | Json:
        worker, served = self._service.worker, self._service.served
        planned = await worker.plan(lambda: self._dialect.read(parse_body(body), served))
        if isinstance(planned, Exchange):
            for turn in planned.turns:
                await worker.compile_grammar(turn)
        return planned

    async def _answer(self, exchange: Exchange, request: Request, send: Send) -> None:
        service, job = self._service, ReplyJob(exchange.turns, streams=exchange.streams)
        for note in omission_lines(exchange):
            self._note_once(note)
        watcher = asyncio.create_task(_watch(request.receive, job))
        service.worker.submit(job)
        error = None
        try:
            if exchange.streams:
                await _stream(exchange, job, send)
            else:
                while job.unfinished:
                    await job.next_news()
                await json_response(exchange.document())(request.scope, request.receive, send)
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
            service.worker.later(partial(self._log, request.scope["path"], job, error))

    def _log(self, path: str, job: ReplyJob, error: ApiError | None) -> None:
        for turn in job.turns:
            for line in (*turn.recoveries, outcome_line(path, turn, error)):
                self._service.reporter.notice(one_line(line))


async def _stream(exchange: Exchange, job: ReplyJob, send: Send) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
    await _send_text(send, "".join(exchange.opening()))
    loop = asyncio.get_running_loop()
    deadline = loop.time() + KEEP_ALIVE_SECONDS
    while job.unfinished:
        try:
            async with asyncio.timeout_at(deadline):
                choice, events = await job.next_news()
            text = "".join(frame for event in events for frame in exchange.frames(event, choice))
            text += "" if job.unfinished else "".join(exchange.closing())
        except TimeoutError:
            text = exchange.keep_alive()
        if text:
            await _send_text(send, text, more=bool(job.unfinished))
            deadline = loop.time() + KEEP_ALIVE_SECONDS


async def _send_text(send: Send, text: str, *, more: bool = True) -> None:
    await send({"type": "http.response.body", "body": text.encode(), "more_body": more})


async def _watch(receive: Receive, job: ReplyJob) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    job.deliver(ApiError(_CLIENT_LEFT, "The client left."))
