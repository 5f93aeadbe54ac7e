"""Add Ollama's routes, under /api, to the application."""

import time
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from gguf import Keys
from starlette.routing import Route

from ..options.checks import CENTURY
from ..version import VERSION
from .apis.dialect import Dialect, Json
from .apis.ollama import embeddings, wire
from .apis.ollama.replies import GenerateExchange, OllamaChatExchange, OllamaExchange
from .catalogue import OfferedModel
from .configuration import file_stamp
from .embedding import EmbeddingEndpoint
from .errors import ApiError
from .facts import ModelFacts
from .responding import Endpoint, ModelCall, ReplyEndpoint, json_response
from .service import Service
from .status import model_document, offered_with_facts

_CAPABILITIES = {
    "calls_tools": "tools",
    "infills": "insert",
    "sees": "vision",
    "thinks": "thinking",
}
_NO_MODELFILES = "Give a model its name and settings in the config file."
_INSTEAD = {
    "/api/pull": "Run `glmtool pull OWNER/REPO` on the server. Models come from Hugging Face.",
    "/api/delete": "Run `glmtool rm NAME` on the server.",
    "/api/push": "`glmtool release --upload` publishes a model on Hugging Face.",
    "/api/create": _NO_MODELFILES,
    "/api/copy": _NO_MODELFILES,
    "/api/blobs/{digest}": "Put the GGUF in a folder that models-dir names in the config file.",
}


class _Replies(ReplyEndpoint):
    """/api/chat or /api/generate. With no prompt, either only loads or unloads its model."""

    def __init__(self, service: Service, exchange: type[OllamaExchange]) -> None:
        super().__init__(service, Dialect(exchange, wire.error_document))
        self._exchange = exchange

    async def respond(self, call: ModelCall) -> None:
        if not self._exchange.only_loads(call.document):
            await super().respond(call)
            return
        if is_unloaded := call.keep_alive == 0:
            async with self.service.admission.while_open():
                named = await self.service.model_named(call.document.get("model"), exact=True)
                await self.service.pool.unload(named)
        else:
            await self.service.load(call.model, call.keep_alive)
        document = self._exchange.load_document(call.model.name, is_unloaded=is_unloaded)
        await call.answer(json_response(document))


class _Show(Endpoint):
    """Give a model's capabilities and the context that is served, without loading it."""

    async def respond(self, call: ModelCall) -> None:
        (facts,) = await self.service.facts.of([call.model])
        if facts.error:
            raise ApiError(HTTPStatus.INTERNAL_SERVER_ERROR, facts.error, code="model_failed")
        state, listed = model_document(self.service, call.model, facts), _listed(call.model, facts)
        # Clients size their prompts by this key, so it has the context that is served.
        context_key = Keys.LLM.CONTEXT_LENGTH.format(arch=listed["details"]["family"])
        counted = {"general.parameter_count": facts.parameters, context_key: state["context"]}
        abilities = (name for field, name in _CAPABILITIES.items() if state[field])
        document = {
            "modelfile": "",
            "parameters": f"num_ctx {state['context']}",
            "template": facts.template,
            "license": str(facts.metadata.get(Keys.General.LICENSE, "")),
            "details": listed["details"],
            "model_info": facts.metadata | counted,
            "capabilities": ["embedding" if facts.embeds else "completion", *abilities],
            "modified_at": listed["modified_at"],
        }
        await call.answer(json_response(document))


def add_ollama_routes(app: FastAPI, service: Service) -> None:
    """Add the routes that run and list models, and say what to use for those that manage them."""

    @app.get("/api/version")
    async def version() -> Json:
        """Give the version of the Ollama that this imitates, and glmtool's own."""
        return {"version": wire.API_VERSION, "glmtool": VERSION}

    @app.get("/api/tags")
    async def tags() -> Response:
        """List the models, as Ollama does."""
        listed = [
            _listed(model, facts) | {"name": name, "model": name}
            for model, facts in await offered_with_facts(service)
            for name in model.names
            if not model.lack
        ]
        return json_response({"models": listed})

    @app.get("/api/ps")
    async def running() -> Response:
        """List the models that are in memory."""
        entries = [entry for entry in service.pool.entries if entry.loaded]
        found = await service.facts.of([entry.model for entry in entries])
        listed = [
            _listed(entry.model, facts)
            | {
                "size": loaded.runtime.memory,
                "size_vram": loaded.runtime.gpu_memory,
                "context_length": loaded.context,
                "expires_at": wire.timestamp(entry.expires_at or time.time() + CENTURY),
            }
            for entry, facts in zip(entries, found, strict=True)
            if (loaded := entry.loaded)
        ]
        return json_response({"models": listed})

    async def instead(request: Request) -> None:
        """Answer 501, with what to use instead."""
        message = f"This server does not manage models. {_INSTEAD[request.scope['route'].path]}"
        raise ApiError(HTTPStatus.NOT_IMPLEMENTED, message, code="not_implemented")

    for path in _INSTEAD:
        app.add_api_route(path, instead, methods=["POST", "DELETE", "HEAD"])
    endpoints = {
        "/api/chat": _Replies(service, OllamaChatExchange),
        "/api/generate": _Replies(service, GenerateExchange),
        "/api/embed": EmbeddingEndpoint(service, embeddings.read_embed, wire.error_document),
        "/api/embeddings": EmbeddingEndpoint(
            service, embeddings.read_embedding, wire.error_document
        ),
        "/api/show": _Show(service, wire.error_document),
    }
    app.routes.extend(Route(path, each, methods=["POST"]) for path, each in endpoints.items())


def _listed(model: OfferedModel, facts: ModelFacts) -> Json:
    stamp = file_stamp(model.path)
    return {
        "name": model.name,
        "model": model.name,
        "modified_at": wire.timestamp(stamp[2] / 1e9 if stamp else 0),
        "size": facts.size,
        "digest": wire.digest_of((model.load_key, stamp)),
        "details": wire.details_document(facts.metadata, facts.parameters),
    }
