"""The web page: its files, a reply's Markdown as safe HTML, and the agents' settings."""

import asyncio
import shlex
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import TypeAdapter, ValidationError

from ...agents.settings import AGENT_CONTEXT, AGENTS, ServedModel
from ..admission import Admission, parse_body
from ..errors import ApiError, refusal
from ..responding import json_response
from .rendering import render

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
ASSETS = {
    "/" if file.name == "index.html" else f"/page/{file.name}": file
    for file in files(__name__).iterdir()
    if file.name.rpartition(".")[2] in _TYPES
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


def add_page(app: FastAPI, admission: Admission) -> None:
    """Add the routes of the web page to the application."""

    async def asset(request: Request) -> Response:
        file = ASSETS[request.scope["path"]]
        return Response(file.read_bytes(), 200, _HEADERS, _TYPES[file.name.rpartition(".")[2]])

    @app.post("/page/markdown")
    async def markdown(request: Request) -> Response:
        async with admission.while_open():
            body = await admission.read_body(request)
        return json_response({"html": await asyncio.to_thread(_rendered, body)})

    @app.post("/page/agents")
    async def agents(request: Request) -> Response:
        async with admission.while_open():
            return json_response(_agent_settings(await admission.read_body(request)))

    for path in ASSETS:
        app.get(path)(asset)


def _rendered(body: bytearray) -> str:
    text = parse_body(body).get("text")
    if not isinstance(text, str) or len(text) > MAX_MARKDOWN:
        raise ApiError(400, f"text must be a string of at most {MAX_MARKDOWN:,} characters.")
    return render(text)


def _agent_settings(body: bytearray) -> dict[str, Any]:
    """The page describes the model, since only it knows the address that reaches this server."""
    fields = {"context": AGENT_CONTEXT, **parse_body(body)}
    try:
        model = TypeAdapter(ServedModel).validate_python(fields)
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
    return {"least_context": AGENT_CONTEXT, "agents": agents}
