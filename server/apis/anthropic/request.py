"""Read the body of a request to /v1/messages."""

from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import BaseModel

from ....chat.request import Request
from ....report import excerpt
from ...errors import unusable
from ..dialect import Json, Served
from ..fields import ChatFields, first_given
from .history import read_history
from .tools import MessagesTools


class _OutputConfig(BaseModel):
    """Anthropic's `output_config`."""

    effort: str | None = None
    format: Json | None = None


class _ContextManagement(BaseModel):
    """Anthropic's `context_management`."""

    edits: list[Json] = []


class _MessagesFields(ChatFields):
    """The body of /v1/messages and of /v1/messages/count_tokens.

    `max_tokens` may be left out. The thought always comes whole, and signatures are not checked.
    Tools that only Anthropic can run, such as web search, are left out with a notice. In the usage,
    `input_tokens` leaves out `cache_read_input_tokens`.
    """

    messages: list[Any]
    """Blocks may be `text`, `image`, `thinking`, `tool_use`, `tool_result`, `search_result` or a
    text `document`. A last message of the assistant's is continued.
    """
    system: str | list[Any] | None = None
    """A leading `x-anthropic-billing-header:` line is dropped, since it would lose the cache."""
    stop_sequences: list[str] | None = None
    output_config: _OutputConfig | None = None
    """`effort` goes to the template, and `format` is enforced as a schema."""
    output_format: Json | None = None
    context_management: _ContextManagement | None = None
    """`clear_thinking` with `"keep": "all"` keeps earlier thoughts. Other edits are ignored."""


class MessagesRequest(NamedTuple):
    """A Messages request, converted to what the planner takes."""

    messages: list[Json]
    request: Request
    fields: ChatFields
    left_out: list[str]


def read_request(body: Any, served: Served) -> MessagesRequest:
    """Check a body, and convert it to what the planner takes."""
    fields = _MessagesFields.model_validate(body)
    toolbox = MessagesTools(fields.tools or ())
    messages = read_history(fields.system, fields.messages, toolbox, sees=served.sees)
    output = fields.output_config or _OutputConfig()
    choice, is_single = _tool_choice(fields.tool_choice)
    as_chat = {
        "tools": toolbox.declared,
        "tool_choice": choice,
        "parallel_tool_calls": False if is_single else None,
        "stop": [*fields.stop_strings, *(fields.stop_sequences or ())],
        "response_format": output.format or fields.output_format,
        "reasoning_effort": first_given(_latest_effort(fields.messages), output.effort),
    }
    request = fields.with_values(as_chat).request(served.defaults)
    if any(map(_keeps_all_thoughts, (fields.context_management or _ContextManagement()).edits)):
        request = replace(request, thinking=replace(request.thinking, preserve=True))
    last = messages[-1] if messages else {}
    continues = last.get("role") == "assistant" and not last["tool_calls"]
    request = replace(request, deferred_tools=toolbox.deferred, continues=continues)
    return MessagesRequest(messages, request, fields, toolbox.left_out)


def _tool_choice(choice: str | Json | None) -> tuple[str | Json, bool]:
    """Return the choice in OpenAI's shape, and whether it allows only one call."""
    is_single = isinstance(choice, dict) and choice.get("disable_parallel_tool_use") is True
    match choice:
        case None | {"type": "auto"}:
            return "auto", is_single
        case {"type": "any"}:
            return "required", is_single
        case {"type": "none"}:
            return "none", is_single
        case {"type": "tool", "name": str(name)}:
            return {"name": name}, is_single
    cause = f"its type must be auto, any, none, or tool with a name, and it is {excerpt(choice)}"
    raise unusable("tool_choice", cause)


def _latest_effort(messages: list[Any]) -> str | None:
    for message in reversed(messages):
        match message:
            case {"role": "system", "output_config": {"effort": str(effort)}}:
                return effort
    return None


def _keeps_all_thoughts(edit: Json) -> bool:
    is_of_thoughts = str(edit.get("type")).startswith("clear_thinking")
    return is_of_thoughts and edit.get("keep") in ("all", {"type": "all"})
