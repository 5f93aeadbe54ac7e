"""The web page: its files, and the four things that it asks of the server beside the APIs."""

import asyncio
import shlex
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cachetools import TTLCache, cached
from fastapi import FastAPI, Request, Response
from pydantic import TypeAdapter, ValidationError

from ...agents.settings import AGENT_CONTEXT, AGENTS, ServedModel
from ...library.fitting import FitReport, fit_known_models
from ...report import Quiet
from ..admission import parse_body
from ..catalogue import Catalogue
from ..errors import ApiError, refusal
from ..responding import json_response
from ..service import Service
from .model_names import offered_model, terminal_name
from .rendering import render

_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
ASSETS = {
    "/" if file.name == "index.html" else f"/page/{file.relative_to(_STATIC).as_posix()}": file
    for file in _STATIC.rglob("*")
    if file.suffix in _TYPES
}
_HEADERS = {
    # Even markup that got past the sanitiser could run no script, and reach no other host.
    "content-security-policy": "default-src 'self'; img-src 'self' data:; object-src 'none'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}
MAX_MARKDOWN = 200_000
_FIT_SECONDS = 60
_MEASURING = threading.Lock()


def add_page(app: FastAPI, service: Service, *, has_key: bool) -> None:
    """Add the routes of the web page to the application."""
    admission = service.admission

    async def asset(request: Request) -> Response:
        file = ASSETS[request.scope["path"]]
        return Response(file.read_bytes(), 200, _HEADERS, _TYPES[file.suffix])

    @app.post("/page/markdown")
    async def markdown(request: Request) -> Response:
        async with admission.while_open():
            body = await admission.read_body(request)
        return json_response({"html": await asyncio.to_thread(_rendered, body)})

    @app.post("/page/agents")
    async def agents(request: Request) -> Response:
        async with admission.while_open():
            return json_response(_agent_settings(await admission.read_body(request), has_key))

    @app.post("/page/model")
    async def model(request: Request) -> Response:
        async with admission.while_open():
            body = await admission.read_body(request)
        names = await asyncio.to_thread(_model_names, service.catalogue, body)
        service.apply_settings()  # the library has been looked at again
        return json_response(names)

    @app.get("/page/fit")
    async def fit() -> Response:
        async with admission.while_open():
            return json_response(await asyncio.to_thread(_fit))

    for path in ASSETS:
        app.get(path)(asset)


def _rendered(body: bytearray) -> str:
    text = parse_body(body).get("text")
    if not isinstance(text, str) or len(text) > MAX_MARKDOWN:
        raise ApiError(400, f"text must be a string of at most {MAX_MARKDOWN:,} characters.")
    return render(text)


def _model_names(catalogue: Catalogue, body: bytearray) -> dict[str, str]:
    asked = parse_body(body)
    name, path = asked.get("name") or "", asked.get("path") or ""
    if not (isinstance(name, str) and isinstance(path, str)):
        raise ApiError(400, "name and path must be strings.")
    model = offered_model(catalogue, name, path)
    return {"name": model.name, "terminal_name": terminal_name(model)} if model else {}


def _fit() -> dict[str, Any]:
    """Tabs share one measurement, since it takes every core."""
    with _MEASURING:
        return asdict(_fit_report())


@cached(TTLCache(1, _FIT_SECONDS))
def _fit_report() -> FitReport:
    return fit_known_models(None, Quiet())


def _agent_settings(body: bytearray, has_key: bool) -> dict[str, Any]:
    """The page describes the model, since only it knows the address that reaches this server."""
    try:
        model = TypeAdapter(ServedModel).validate_python({**parse_body(body), "has_key": has_key})
    except ValidationError as error:
        raise refusal(error) from None
    agents = [
        {
            "title": agent.title,
            "command": shlex.join(["glmtool", "launch", name, model.name, "--url", model.url]),
            "place": agent.place,
            "snippet": agent.snippet(model),
        }
        for name, agent in AGENTS.items()
    ]
    return {"least_context": AGENT_CONTEXT, "has_key": has_key, "agents": agents}
