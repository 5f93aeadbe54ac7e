"""Read the body of a request to /v1/responses."""

from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from ....chat.request import Request
from ....report import excerpt
from ...errors import ApiError, unusable
from ..dialect import Json, Served
from ..fields import ChatFields
from .history import read_history
from .tools import ResponsesTools, flat_name

_NEED_STORAGE = ("previous_response_id", "conversation", "prompt", "background")


class _TextConfig(BaseModel):
    """The field `text`, which holds the output format."""

    format: Json | None = None
    verbosity: str | None = None


class _ResponsesFields(ChatFields):
    """The body of /v1/responses and of /v1/responses/input_tokens.

    Nothing is stored, so `previous_response_id`, `conversation`, `prompt`, `background` and
    `item_reference` get a 400. A tool may be a `function`, a `custom` tool whose grammar is shown
    and not enforced, a `namespace`, or a `tool_search` that the client runs. Tools that only OpenAI
    can run are left out. The thought comes as `reasoning_text`, with no summary.
    """

    input: str | list[Any] = Field(default_factory=list)
    """Text, or items for messages, reasoning, calls and their outputs."""
    instructions: str | None = None
    max_output_tokens: int | None = None
    """A reply that this cuts off has the status `incomplete`."""
    text: _TextConfig | None = None
    """`format` is enforced as a schema, and `verbosity` goes to the template."""


class ResponsesRequest(NamedTuple):
    """A Responses request, converted to what the planner takes."""

    messages: list[Json]
    request: Request
    fields: ChatFields
    toolbox: ResponsesTools


def read_request(body: Any, served: Served) -> ResponsesRequest:
    """Check a body, and convert it to what the planner takes."""
    if name := next(filter(body.get, _NEED_STORAGE), None):
        message = (
            f"{name} is not supported, because this server stores nothing. "
            "Leave it out, and send the whole conversation as input."
        )
        raise ApiError(400, message, code="unsupported_parameter", field=name)
    fields, toolbox = _ResponsesFields.model_validate(body), ResponsesTools()
    toolbox.declare(fields.tools or (), "tools")
    messages = read_history(fields.instructions, fields.input, toolbox, sees=served.sees)
    as_chat = {
        "tools": toolbox.declared,
        "tool_choice": _tool_choice(fields.tool_choice, [*toolbox.declared, *toolbox.deferred]),
        "verbosity": fields.text and fields.text.verbosity,
        "max_completion_tokens": fields.max_output_tokens,
        "response_format": fields.text and fields.text.format,
    }
    request = replace(
        fields.with_values(as_chat).request(served.defaults), deferred_tools=toolbox.deferred
    )
    return ResponsesRequest(messages, request, fields, toolbox)


def _tool_choice(choice: str | Json | None, tools: list[Json]) -> str | Json:
    """Return the choice in the shape of chat completions."""
    match choice:
        case None | "auto" | "none" | "required":
            return choice or "auto"
        case {"type": "allowed_tools", "mode": "auto" | "required" as mode, "tools": list(allowed)}:
            names = set(map(_chosen_name, allowed))
            chosen = [{"name": tool["name"]} for tool in tools if tool["name"] in names]
            return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": chosen}}
    if name := _chosen_name(choice):
        return {"name": name}
    cause = f"it must be auto, none, required, or a function with a name, and is {excerpt(choice)}"
    raise unusable("tool_choice", cause)


def _chosen_name(choice: Any) -> str | None:
    match choice:
        case {"type": "function" | "custom", "name": str(name)}:
            return flat_name(name, choice.get("namespace"))
    return None
