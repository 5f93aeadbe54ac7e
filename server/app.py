"""The routes."""

import time
from collections.abc import Sequence

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException
from starlette.routing import Route

from . import openai
from .access import Gate
from .dialect import Json
from .errors import ApiError
from .openai.wire import error_document
from .responding import Endpoint, Service, json_response

_DIALECTS = {"/chat/completions": openai.CHAT_COMPLETIONS, "/completions": openai.COMPLETIONS}
_PREFIXES = ("/v1", "")  # clients differ on whether /v1 is part of the base URL


def make_app(service: Service, api_key: str | None, origins: Sequence[str]) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    model = {
        "id": service.served.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "glmtool",
        "max_model_len": service.served.planner.setup.context_size,
    }

    async def health() -> Json:
        return {"status": "ok"}

    async def models() -> Response:
        return json_response({"object": "list", "data": [model]})

    async def one_model(name: str) -> Response:
        return json_response(model)

    for prefix in _PREFIXES:
        app.get(f"{prefix}/health")(health)
        app.get(f"{prefix}/models")(models)
        app.get(f"{prefix}/models/{{name:path}}")(one_model)
        for path, dialect in _DIALECTS.items():
            app.router.routes.append(
                Route(prefix + path, Endpoint(service, dialect), methods=["POST"])
            )
    app.add_exception_handler(HTTPException, _no_such_route)
    app.add_middleware(Gate, api_key=api_key, origins=origins)
    if origins:
        app.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"]
        )
    return app


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}: {request.method} {request.scope['path']}."
    return json_response(error_document(ApiError(error.status_code, message)), error.status_code)
