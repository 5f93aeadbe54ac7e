"""Add the routes that list, describe, load and unload models to the application."""

import time

from fastapi import FastAPI, Request, Response
from starlette.routing import Route

from ..library.names import as_utf8
from .apis.anthropic.wire import model_document as anthropic_model
from .apis.dialect import Json
from .apis.openai.wire import error_document
from .catalogue import OfferedModel
from .facts import ABILITIES, ModelFacts
from .responding import Endpoint, ModelCall, json_response
from .routes import PREFIXES, is_anthropic
from .service import Service
from .status import model_document, offered_with_facts

_SHARED_FIELDS = ("state", "error", *ABILITIES)


class _Load(Endpoint):
    """Load `{"model": NAME}`, and answer when it is ready."""

    takes_any_name = False

    async def respond(self, call: ModelCall) -> None:
        await self.service.load(call.model, call.keep_alive)
        (facts,) = await self.service.facts.of([call.model])
        state = model_document(self.service, call.model, facts)
        await call.answer(json_response({"success": True, **state}))


class _Unload(Endpoint):
    """Unload `{"model": NAME}` once its replies have ended, and answer when that is done."""

    takes_any_name = False

    async def respond(self, call: ModelCall) -> None:
        async with self.service.admission.while_open():
            was_loaded = await self.service.pool.unload(call.model)
        document = {"success": True, "name": call.model.name, "was_loaded": was_loaded}
        await call.answer(json_response(document))


def add_model_routes(app: FastAPI, service: Service) -> None:
    """Add /models in OpenAI's and Anthropic's shapes, and llama-server's routes for models."""
    created = int(time.time())

    def described(model: OfferedModel, facts: ModelFacts, name: str, request: Request) -> Json:
        state = model_document(service, model, facts)
        if is_anthropic(request.scope):
            return anthropic_model(name, created, state["context"])
        owned = {"id": name, "object": "model", "created": created, "owned_by": "glmtool"}
        return {**owned, "max_model_len": state["context"], **{k: state[k] for k in _SHARED_FIELDS}}

    async def models(request: Request) -> Response:
        """List the models. With an `anthropic-version` header, the list has Anthropic's shape."""
        offered = await offered_with_facts(service)
        data = [described(m, facts, name, request) for m, facts in offered for name in m.names]
        if is_anthropic(request.scope):
            first, last = (data[at]["id"] if data else None for at in (0, -1))
            page = {"data": data, "has_more": False, "first_id": first, "last_id": last}
            return json_response(page)
        return json_response({"object": "list", "data": data})

    async def one_model(request: Request, name: str) -> Response:
        """Describe one model, with its abilities and its context as `max_model_len`."""
        (facts,) = await service.facts.of([model := await service.model_named(name)])
        name = name if name in model.names else model.name
        return json_response(described(model, facts, name, request))

    async def props(model: str | None = None) -> Response:
        """Describe the model of `?model=NAME` in llama-server's shape, with its template."""
        (facts,) = await service.facts.of([found := await service.model_named(model)])
        state = model_document(service, found, facts)
        document = {
            "default_generation_settings": {"n_ctx": state["context"]},
            "total_slots": found.settings.serving.parallel,
            "model_alias": found.name,
            "model_path": as_utf8(str(found.path)),
            "modalities": {"vision": bool(state["sees"]), "audio": False},
            "chat_template": facts.template,
            "is_sleeping": state["state"] != "loaded",
        }
        return json_response(document | {key: state[key] for key in _SHARED_FIELDS})

    for prefix in PREFIXES:
        for path, kind in {"load": _Load, "unload": _Unload}.items():
            endpoint = kind(service, error_document)
            app.routes.append(Route(f"{prefix}/models/{path}", endpoint, methods=["POST"]))
        app.get(f"{prefix}/models")(models)
        app.get(f"{prefix}/models/{{name:path}}")(one_model)
        app.get(f"{prefix}/props")(props)
