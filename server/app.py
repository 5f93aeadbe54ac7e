"""Build the ASGI application: its routes, its error handler and its middleware."""

import time

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException
from starlette.routing import Route

from ..options.running import ServerOptions
from .access import AccessControl
from .apis import anthropic
from .apis.dialect import Json
from .errors import ApiError
from .responding import Endpoint, Service, json_response
from .routes import DIALECTS, PREFIXES, error_response, is_anthropic


def make_app(service: Service, options: ServerOptions, *, is_loopback: bool) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    name, context_size = service.served.name, service.served.planner.setup.context_size
    created = int(time.time())
    model = {
        "id": name,
        "object": "model",
        "created": created,
        "owned_by": "glmtool",
        "max_model_len": context_size,
    }
    for_anthropic = anthropic.model_document(name, created, context_size)

    async def health() -> Json:
        return {"status": "ok"}

    async def models(request: Request) -> Response:
        if is_anthropic(request.scope):
            page = {"data": [for_anthropic], "has_more": False, "first_id": name, "last_id": name}
            return json_response(page)
        return json_response({"object": "list", "data": [model]})

    async def one_model(request: Request) -> Response:
        return json_response(for_anthropic if is_anthropic(request.scope) else model)

    for prefix in PREFIXES:
        app.get(f"{prefix}/health")(health)
        app.get(f"{prefix}/models")(models)
        app.get(f"{prefix}/models/{{name:path}}")(one_model)
        for path, dialect in DIALECTS.items():
            app.routes.append(Route(prefix + path, Endpoint(service, dialect), methods=["POST"]))
    app.add_exception_handler(HTTPException, _no_such_route)
    app.add_middleware(AccessControl, options=options, is_loopback=is_loopback)
    if origins := list(options.cors_origins):
        app.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"]
        )
    return app


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}: {request.method} {request.scope['path']}."
    return error_response(request.scope, ApiError(error.status_code, message))
