"""Handle one request, from reading its body to sending the last byte of its response."""

import asyncio
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..options.checks import parse_duration
from .activity import Kind
from .admission import Lane, client_of, parse_body
from .apis.dialect import Dialect, Exchange, Json, Served
from .catalogue import OfferedModel
from .configuration import request_defaults
from .errors import CLIENT_LEFT, ApiError, LoadError, client_left, refusal
from .loaded import LoadedEmbedder, LoadedWriter
from .log import omission_lines, one_line, outcome_line
from .misses import Stay
from .service import Service
from .worker import ReplyJob

KEEP_ALIVE_SECONDS = 5.0
_MAX_NAME = 200
_KINDS: dict[int, Kind] = {CLIENT_LEFT: "stopped", 500: "failed"}
_STATUS_HEADERS = {408: {"connection": "close"}, 429: {"retry-after": "1"}}
_STREAM_HEADERS = [
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold the stream back
]


def json_response(document: Json, status: int = 200) -> Response:
    """Build a JSON response, with the headers that its status calls for."""
    return Response(json.dumps(document), status, _STATUS_HEADERS.get(status), "application/json")


@dataclass(frozen=True, kw_only=True)
class ModelCall:
    """A request whose body has been read, and whose model is known."""

    request: Request
    send: Send
    document: Json
    model: OfferedModel
    lane: Lane

    @property
    def path(self) -> str:
        return self.request.scope["path"]

    @property
    def keep_alive(self) -> float | None:
        """Ollama's field, which every API takes."""
        given = self.document.get("keep_alive")
        return None if given in (None, "") else parse_duration("keep_alive", given)

    async def answer(self, response: Response) -> None:
        await response(self.request.scope, self.request.receive, self.send)


class Endpoint(ABC):
    """A path for one model. It is plain ASGI, as a FastAPI handler cannot see the client leave."""

    takes_any_name = True
    """False if no model may stand in for a name that is unknown."""
    embeds: bool | None = None
    """True if its model must be for embeddings, and False if it must write."""

    def __init__(self, service: Service, error_document: Callable[[ApiError], Json]) -> None:
        self.service, self.error_document = service, error_document

    @abstractmethod
    async def respond(self, call: ModelCall) -> None:
        """Send the response. An error that is raised before it has begun is sent in its place."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, request, name = self.service, Request(scope, receive), None
        admission, client = service.admission, client_of(request)
        try:
            async with admission.while_open():
                body = await admission.read_body(request)
            with admission.place(client):
                lane = admission.lane(client, len(body))
                async with admission.while_open():
                    document = await lane.run(partial(parse_body, body))
                    name = document.get("model") or document.get("name")  # as /api/show once had it
                    exact = not self.takes_any_name
                    model = await service.model_named(name, exact=exact, embeds=self.embeds)
                name = model.name
                await self.respond(
                    ModelCall(request=request, send=send, document=document, model=model, lane=lane)
                )
        except ClientDisconnect:
            pass
        except Exception as error:
            refused, path = refusal(error), scope["path"]
            if not isinstance(refused, LoadError):  # the pool has recorded that
                named = name[:_MAX_NAME] if isinstance(name, str) else None
                kind = _KINDS.get(refused.status, "refused")
                service.activity.record_error(kind, named, path, refused)
                service.reporter.warning(one_line(f"{path} {refused.status}: {refused}"))
            await json_response(self.error_document(refused), refused.status)(scope, receive, send)

    def log(self, model: OfferedModel, *lines: str) -> None:
        prefix = f"{model.name} " if len(self.service.catalogue.models) > 1 else ""
        for line in lines:
            self.service.reporter.notice(one_line(prefix + line))


class ReplyEndpoint(Endpoint):
    """A path of one of the APIs for models that write."""

    def __init__(self, service: Service, dialect: Dialect) -> None:
        super().__init__(service, dialect.error_document)
        self._dialect, self.embeds = dialect, None if dialect.read_for_embedder else False
        self._note_once = lru_cache(64)(service.reporter.notice)  # agents repeat it each turn

    async def respond(self, call: ModelCall) -> None:
        async with self.service.using(call.model, call.keep_alive, embeds=self.embeds) as loaded:
            if isinstance(loaded, LoadedEmbedder) and (read := self._dialect.read_for_embedder):
                work = partial(read, call.document, loaded.embedder)
                await call.answer(json_response(await call.lane.run(work, loaded.tokenizing)))
                return
            assert isinstance(loaded, LoadedWriter)
            async with self.service.admission.while_open():
                planned = await self._plan(call, loaded)
            if isinstance(planned, Exchange):
                await self._answer(planned, call, loaded)
            else:
                await call.answer(json_response(planned))

    async def _plan(self, call: ModelCall, loaded: LoadedWriter) -> Exchange | Json:
        served = Served(call.model.name, loaded.planner, request_defaults(call.model.settings))
        async with call.lane.lock:
            planned = await loaded.worker.plan(partial(self._dialect.read, call.document, served))
        if isinstance(planned, Exchange):
            for turn in planned.turns:
                turn.generation.client = client_of(call.request)
                await loaded.worker.compile_grammar(turn)
        return planned

    async def _answer(self, exchange: Exchange, call: ModelCall, loaded: LoadedWriter) -> None:
        worker, job = loaded.worker, ReplyJob(exchange.turns, streams=exchange.streams)
        for note in omission_lines(exchange):
            self._note_once(note)
        watcher = asyncio.create_task(_watch(call.request.receive, job))
        error, begun = None, time.monotonic()
        worker.submit(job)
        try:
            if exchange.streams:
                await _stream(exchange, job, call.send)
            else:
                while job.unfinished:
                    await job.next_batch()
                await call.answer(json_response(exchange.document()))
        except ApiError as ended:
            error = ended
            if exchange.streams:
                await _send_text(call.send, exchange.error_frame(error), more=False)
            else:
                await call.answer(json_response(self.error_document(error), error.status))
        finally:
            watcher.cancel()
            worker.cancel(job)
            stay = Stay(loaded.serial, begun, time.monotonic())
            worker.later(partial(self._record, call.model, call.path, job, error, stay))

    def _record(
        self, model: OfferedModel, path: str, job: ReplyJob, error: ApiError | None, stay: Stay
    ) -> None:
        for turn in job.turns:
            miss = self.service.misses.explain(model.path, turn, stay)
            outcome = self.service.activity.record_reply(model.name, path, turn, error, miss)
            self.log(model, *turn.notes, outcome_line(outcome))


async def _stream(exchange: Exchange, job: ReplyJob, send: Send) -> None:
    headers = [(b"content-type", exchange.media_type.encode()), *_STREAM_HEADERS]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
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
    job.deliver(client_left())
