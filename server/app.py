"""Build the ASGI application: its routes, its error handler and its middleware."""

import time

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.routing import Route

from ..options.running import ServerOptions
from ..report import GlmtoolError
from .access import AccessControl
from .apis.anthropic.wire import model_document
from .apis.dialect import Json
from .catalogue import OfferedModel
from .errors import ApiError, refusal
from .page import add_page
from .responding import Endpoint, Service, json_response
from .routes import DIALECTS, PREFIXES, error_response, is_anthropic
from .status import Metrics, model_state, status_document


def make_app(service: Service, options: ServerOptions, *, is_loopback: bool) -> FastAPI:
    """Build the application that serves the APIs, the status, the metrics and the page."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    created, metrics = int(time.time()), Metrics(service)

    def described(model: OfferedModel, name: str, request: Request) -> Json:
        context_size = model_state(service, model)["context"]
        if is_anthropic(request.scope):
            return model_document(name, created, context_size)
        owned = {"id": name, "object": "model", "created": created, "owned_by": "glmtool"}
        return {**owned, "max_model_len": context_size}

    async def health() -> Json:
        return {"status": "ok"}

    async def models(request: Request) -> Response:
        await service.refresh()
        data = [described(m, name, request) for m in service.catalogue.models for name in m.names]
        if is_anthropic(request.scope):
            first, last = (data[at]["id"] if data else None for at in (0, -1))
            page = {"data": data, "has_more": False, "first_id": first, "last_id": last}
            return json_response(page)
        return json_response({"object": "list", "data": data})

    async def one_model(request: Request, name: str) -> Response:
        model = await service.model_named(name)
        return json_response(described(model, name if name in model.names else model.name, request))

    @app.get("/status")
    async def status() -> Response:
        await service.refresh()
        return json_response(status_document(service))

    @app.get("/metrics")
    async def prometheus() -> Response:
        await service.refresh()
        return Response(generate_latest(metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    for prefix in PREFIXES:
        app.get(f"{prefix}/health")(health)
        app.get(f"{prefix}/models")(models)
        app.get(f"{prefix}/models/{{name:path}}")(one_model)
        for path, dialect in DIALECTS.items():
            app.routes.append(Route(prefix + path, Endpoint(service, dialect), methods=["POST"]))
    if options.page:
        add_page(app, service.admission)
    for kind in (HTTPException, ApiError, GlmtoolError):
        app.add_exception_handler(kind, _refused)
    app.add_middleware(AccessControl, options=options, is_loopback=is_loopback)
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
