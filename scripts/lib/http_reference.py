"""Write docs/http.md from the server's routes, request models, limits and metrics."""

import ast
import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import Mock

from starlette.routing import Route

from glmtool.chat import request
from glmtool.chat.events import Loop
from glmtool.markup.grammar import builder, limits
from glmtool.markup.messages import pictures, reading, tools
from glmtool.markup.schema import references
from glmtool.markup.templates import sandbox
from glmtool.options.running import ServerOptions
from glmtool.server import admission, app, connection, embedding, metrics, status
from glmtool.server.activity import Outcome
from glmtool.server.apis import fields, infill, llama_server
from glmtool.server.apis.anthropic import request as anthropic
from glmtool.server.apis.ollama import embeddings as ollama_embeddings
from glmtool.server.apis.ollama import request as ollama
from glmtool.server.apis.openai import chat, choices, completions, embeddings
from glmtool.server.apis.responses import request as responses
from glmtool.storage import image, json_text

PAGE = Path(__file__).resolve().parents[2] / "docs" / "http.md"
_OPENING = """\
# HTTP

`scripts/write-docs` generates this page from the server's code. [Serve](serve.md) introduces the
server, and [Troubleshooting](troubleshooting.md#errors-from-the-server) has the errors' codes.
"""
_BODIES: dict[type, str] = {
    fields.CommonFields: "Common fields",
    fields.ChatFields: "Chat fields",
    choices.ChoiceFields: "Choice fields",
    chat.ChatCompletionFields: "Chat completions",
    completions._CompletionFields: "Completions",
    anthropic._MessagesFields: "Messages",
    responses._ResponsesFields: "Responses",
    embeddings._EmbeddingFields: "Embeddings",
    infill._InfillFields: "Infill",
    llama_server._TokenizeFields: "Tokenize",
    llama_server._DetokenizeFields: "Detokenize",
    ollama.OllamaFields: "Ollama fields",
    ollama.OllamaChatFields: "Ollama chat",
    ollama.GenerateFields: "Ollama generate",
    ollama_embeddings._EmbedFields: "Ollama embed",
}
_LIMITS = {
    "Seconds to send the headers": connection.HEADER_SECONDS,
    "Seconds to send the body": admission.BODY_SECONDS,
    "Seconds of a pause in the body": admission.BODY_PAUSE_SECONDS,
    "Seconds for which a stream may go unread": connection.UNREAD_SECONDS,
    "Bytes in a body, unless `--max-body-size` is given": ServerOptions().max_body_size,
    "Commas and opening brackets in a body of that size": admission.MAX_VALUES,
    "Depth of JSON": json_text.MAX_DEPTH,
    "Tools in a request": tools.MAX_TOOLS,
    "Calls in a message": reading.MAX_CALLS,
    "Stop strings": request.MAX_STOP_STRINGS,
    "Characters in a stop string": request.MAX_STOP_LENGTH,
    "Replies to one request, which is `n` times the prompts": choices.MAX_CHOICES,
    "`top_logprobs`": choices.MAX_ALTERNATIVES,
    "Characters in the keys of `logit_bias`": choices._MAX_BIASED_CHARACTERS,
    "Inputs to embed": embedding.MAX_INPUTS,
    "Images in a prompt": pictures.MAX_PICTURES,
    "Bytes in an image": image.MAX_BYTES,
    "Pixels in an image": image.MAX_PIXELS,
    "Seconds to render the template": sandbox.MAX_SECONDS,
    "Characters in the rendered prompt": sandbox.MAX_CHARACTERS,
    "Characters in a schema": references.MAX_SCHEMA_CHARACTERS,
    "Properties of one object in an enforced schema": limits.MAX_PROPERTIES,
    "Characters in its `pattern`": limits.MAX_PATTERN_LENGTH,
    "Its depth, with each `$ref` followed": limits.MAX_DEPTH,
    "Processor seconds to compile a request's schemas": builder.MAX_SECONDS,
    "Bytes of memory to compile them": builder.MAX_MEMORY,
}


def reference() -> str:
    measures = metrics._COUNTERS | metrics._GAUGES
    sections = [
        _OPENING,
        "## Routes\n",
        _table(("Route", "Methods", "What it does"), _routes()),
        "## Requests\n",
        *(_described(body, title) for body, title in _BODIES.items()),
        "### Other fields\n",
        "These would change the answer. Where an API does not list one above, any value but its",
        f"default gets a 400: {_names(fields._UNSUPPORTED)}.\n",
        f"These are accepted without a notice: {_names(fields._HARMLESS)}.",
        "Any other field is ignored, and named once in the log.\n",
        "## Status\n",
        *(f"{inspect.getdoc(each)}\n" for each in (status.status_document, status.model_document)),
        _described(Outcome, "Recent requests"),
        _described(Loop, "Loops"),
        "## Limits\n",
        _table(("What", "Limit"), ((what, f"{most:,.0f}") for what, most in _LIMITS.items())),
        "## Metrics\n",
        _table(("Name", "Meaning"), ((f"`{name}`", text) for name, (_, text) in measures.items())),
    ]
    return "\n".join(sections)


def _routes() -> Iterator[tuple[str, str, str]]:
    """Yield each route once. One that also answers without /v1 shows that prefix in brackets."""
    built = app._make_app(Mock(), ServerOptions(page=False), is_loopback=True)
    routes = {route.path: route for route in built.routes if isinstance(route, Route)}
    by_meaning: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path, route in routes.items():
        if f"/v1{path}" not in routes:
            endpoint: Any = route.endpoint
            source = endpoint._dialect.read if hasattr(endpoint, "_dialect") else endpoint
            meaning = " ".join((inspect.getdoc(source) or "").partition("\n\n")[0].split())
            methods = ", ".join(sorted(route.methods or ()))
            by_meaning[methods, meaning].append(path.replace("/v1", "[/v1]").replace(":path", ""))
    return ((_names(paths), *rest) for rest, paths in by_meaning.items())


def _described(record: type, title: str) -> str:
    """Write a class's docstring, and a row for each of its own fields."""
    bases = [_BODIES[base] for base in record.__mro__[1:] if base in _BODIES]
    links = ", ".join(f"[{base}](#{base.lower().replace(' ', '-')})" for base in bases)
    parts = [f"### {title}\n", f"{inspect.getdoc(record)}\n"]
    parts += [f"It also takes these: {links}.\n"] if bases else []
    return "\n".join([*parts, _table(("Field", "Meaning"), _fields(record))])


def _fields(record: type) -> Iterator[tuple[str, str]]:
    """Yield each field with its docstring, and then all that have none in one row."""
    (definition,) = ast.parse(inspect.getsource(record)).body
    assert isinstance(definition, ast.ClassDef)
    plain = []
    for line, following in pairwise([*definition.body, None]):
        match line, following:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                yield f"`{name}`", " ".join(text.split())
            case ast.AnnAssign(ast.Name(name)), _:
                plain.append(name)
    if plain:
        yield _names(plain), ""


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = (" | ".join(row) for row in (header, ("---",) * len(header), *rows))
    return "".join(f"| {line} |\n" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
    print(PAGE)
