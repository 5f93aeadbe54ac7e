"""Build the ASGI application: its routes, its error handler and its middleware."""

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ..options.running import ServerOptions
from ..report import GlmtoolError
from .access import AccessControl
from .apis.dialect import Json
from .apis.openai.embeddings import read_embeddings
from .apis.openai.wire import error_document
from .embedding import EmbeddingEndpoint
from .errors import ApiError, refusal
from .metrics import Metrics
from .model_routes import add_model_routes
from .ollama_routes import add_ollama_routes
from .page import add_page
from .responding import ReplyEndpoint, json_response
from .routes import DIALECTS, PREFIXES, error_response
from .service import Service
from .status import status_document


class Application:
    """The application for the settings in force. It is built again when an edit changes them."""

    def __init__(self, service: Service, *, is_loopback: bool) -> None:
        self._service, self._is_loopback = service, is_loopback
        self._options = service.configuration.settings.server
        self._app = _make_app(service, self._options, is_loopback=is_loopback)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._service.follow_config()
        if (options := self._service.configuration.settings.server) != self._options:
            self._app = _make_app(self._service, options, is_loopback=self._is_loopback)
            self._options = options
        await self._app(scope, receive, send)


def _make_app(service: Service, options: ServerOptions, *, is_loopback: bool) -> FastAPI:
    app, metrics = FastAPI(openapi_url=None, redirect_slashes=False), Metrics(service)

    async def health() -> Json:
        """Answer 200. A server with one named model refuses connections until that has loaded."""
        return {"status": "ok"}

    @app.get("/status")
    async def status() -> Response:
        """Describe the models, the memory and the latest requests. It is cheap to poll."""
        return json_response(await status_document(service))

    @app.get("/metrics")
    async def prometheus() -> Response:
        """Give the metrics in Prometheus's format, each with the label `model`."""
        await service.refresh()
        return Response(generate_latest(metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    for prefix in PREFIXES:
        app.get(f"{prefix}/health")(health)
        endpoints = {
            **{path: ReplyEndpoint(service, dialect) for path, dialect in DIALECTS.items()},
            "/embeddings": EmbeddingEndpoint(service, read_embeddings, error_document),
        }
        for path, endpoint in endpoints.items():
            app.routes.append(Route(prefix + path, endpoint, methods=["POST"]))
    # Ollama's clients look for a server this way.
    app.add_api_route("/", health, methods=["HEAD"] if options.page else ["GET", "HEAD"])
    add_model_routes(app, service)
    add_ollama_routes(app, service)
    if options.page:
        add_page(app, service, has_key=bool(options.api_key))
    for kind in (HTTPException, ApiError, GlmtoolError):
        app.add_exception_handler(kind, _refused)
    app.add_middleware(
        AccessControl, options=options, activity=service.activity, is_loopback=is_loopback
    )
    if origins := list(options.cors_origins):
        app.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"]
        )
    return app


async def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):  # there is no such route
        message = f"{error.detail}: {request.method} {request.scope['path']}."
        error = ApiError(error.status_code, message)
    return error_response(request.scope, refusal(error))
