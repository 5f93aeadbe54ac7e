"""Handle one request, from reading its body to sending the last byte of its response."""

import asyncio
import json
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache, partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..report import Reporter
from .activity import Activity
from .admission import Admission, parse_body
from .apis.dialect import Dialect, Exchange, Json
from .catalogue import Catalogue, OfferedModel
from .errors import ApiError, refusal
from .loaded import LoadedModel
from .log import omission_lines, one_line, outcome_line
from .pool import ModelPool
from .worker import ReplyJob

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
    """The models, the limits and the record that all requests share."""

    catalogue: Catalogue
    pool: ModelPool
    reporter: Reporter
    admission: Admission
    activity: Activity = field(default_factory=Activity)

    async def model_named(self, name: object) -> OfferedModel:
        """Return the model that a request names, and look at the library again if need be."""
        if model := self.catalogue.find(name):
            return model
        try:
            return await asyncio.to_thread(self.catalogue.require, name)
        finally:
            self.pool.keep_only(self.catalogue.models)

    async def refresh(self) -> None:
        """Notice what has been pulled or removed."""
        await asyncio.to_thread(self.catalogue.refresh)
        self.pool.keep_only(self.catalogue.models)


def json_response(document: Json, status: int = 200) -> Response:
    """Build a JSON response, with the headers that its status calls for."""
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
            with admission.place(), ExitStack() as in_use:
                async with admission.while_open():
                    document = await asyncio.to_thread(parse_body, body)
                    model = await service.model_named(document.get("model"))
                    entry = in_use.enter_context(service.pool.using(model))
                    loaded = await service.pool.wait_for(entry)
                    planned = await self._plan(document, model, loaded)
                if isinstance(planned, Exchange):
                    await self._answer(planned, model.name, loaded, request, send)
                else:
                    await json_response(planned)(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            refused = refusal(error)
            service.reporter.warning(one_line(f"{scope['path']} {refused.status}: {refused}"))
            response = json_response(self._dialect.error_document(refused), refused.status)
            await response(scope, receive, send)

    async def _plan(
        self, document: Json, model: OfferedModel, loaded: LoadedModel
    ) -> Exchange | Json:
        worker, served = loaded.worker, loaded.served._replace(name=model.name)
        planned = await worker.plan(partial(self._dialect.read, document, served))
        if isinstance(planned, Exchange):
            for turn in planned.turns:
                await worker.compile_grammar(turn)
        return planned

    async def _answer(
        self, exchange: Exchange, name: str, loaded: LoadedModel, request: Request, send: Send
    ) -> None:
        worker, job = loaded.worker, ReplyJob(exchange.turns, streams=exchange.streams)
        for note in omission_lines(exchange):
            self._note_once(note)
        watcher = asyncio.create_task(_watch(request.receive, job))
        worker.submit(job)
        error = None
        try:
            if exchange.streams:
                await _stream(exchange, job, send)
            else:
                while job.unfinished:
                    await job.next_batch()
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
            worker.cancel(job)
            worker.later(partial(self._log, name, request.scope["path"], job, error))

    def _log(self, model: str, path: str, job: ReplyJob, error: ApiError | None) -> None:
        service = self._service
        prefix = f"{model} " if len(service.catalogue.models) > 1 else ""
        for turn in job.turns:
            outcome = service.activity.record(model, path, turn, error)
            for line in (*turn.notes, outcome_line(outcome)):
                service.reporter.notice(one_line(prefix + line))


async def _stream(exchange: Exchange, job: ReplyJob, send: Send) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
    await _send_text(send, "".join(exchange.opening()))
    loop = asyncio.get_running_loop()
    deadline = loop.time() + KEEP_ALIVE_SECONDS
    while job.unfinished:
        try:
            async with asyncio.timeout_at(deadline):
                choice, events = await job.next_batch()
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
