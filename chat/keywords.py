"""The keywords of one reply, as Python's callers give them, and the Request that they make."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Literal, TypedDict

from ..options.declare import changed_values
from ..options.keywords import as_kind, require_known
from ..options.running import ModelSettings
from ..options.sampling import Sampling, with_defaults
from ..options.thinking import Thinking
from ..options.wording import Wording
from .request import Request
from .typed import ToolLike, as_declaration, as_schema

ToolChoice = Literal["auto", "none", "required"] | Callable[..., Any] | Mapping[str, Any]


class ReplyOptions(TypedDict, total=False):
    """The keywords of a reply."""

    max_tokens: int | None
    """The most tokens to write. Default: until the context is full."""
    system: str | None
    """The system message for a history that has none."""
    stop: str | Sequence[str]
    """Texts at which the answer ends."""
    temperature: float | None
    """0 picks the likeliest token. This and the next four win over `sampling`."""
    top_k: int | None
    """Keep so many of the likeliest tokens. 0: all."""
    top_p: float | None
    """Keep this much of the probability."""
    min_p: float | None
    """Drop tokens under so many times the likeliest."""
    seed: int | None
    """Default: random."""
    sampling: Sampling | None
    """Every setting for choosing the next token."""
    thinking: Thinking | bool | str | None
    """On or off, an effort such as "low", or every setting."""
    tools: Sequence[ToolLike]
    """Functions, or declarations in OpenAI's shape."""
    tool_choice: ToolChoice
    """Whether a tool must be called, the function to call, or OpenAI's object."""
    parallel_tool_calls: bool | None
    """Whether a reply may have several calls."""
    schema: Mapping[str, Any] | type[Any] | None
    """The answer's JSON Schema, or a type such as a pydantic model."""
    template_arguments: Mapping[str, Any]
    """Variables for the chat template."""


_KINDS = ReplyOptions.__annotations__
_SAMPLING = [each.name for each in fields(Sampling)]
_CHECKED_LATER = ("tools", "tool_choice", "schema", "template_arguments")  # as a client's are
_HINTS = {name: f"Use `sampling=Sampling({name}=…)`." for name in _SAMPLING} | {
    "stream": "Call `stream` for events, or `reply` for the whole reply.",
    "reasoning_effort": 'Use `thinking`, as in `thinking="low"`.',
}


def request_of(
    method: str, options: Mapping[str, Any], defaults: ModelSettings, *, streams: bool
) -> Request:
    """Check the keywords that a method was given, and put them over the model's defaults."""
    require_known(method, options, Wording(_KINDS), _HINTS)
    given = {
        name: value if name in _CHECKED_LATER else as_kind(name, value, _KINDS[name])
        for name, value in options.items()
        if value is not None
    }
    short = Sampling(**{name: given.pop(name) for name in _SAMPLING if name in given})
    sampling = with_defaults(short, given.get("sampling", Sampling()))
    given["sampling"] = with_defaults(sampling, defaults.sampling)
    thinking = changed_values(given.get("thinking", Thinking()))
    given["thinking"] = replace(defaults.thinking, **thinking)
    if isinstance(variables := given.get("template_arguments", {}), Mapping):
        given["template_arguments"] = {**defaults.template_arguments, **variables}
    given["schema"] = as_schema(given.get("schema"))
    if isinstance(tools := given.get("tools"), list | tuple):
        given["tools"] = list(map(as_declaration, tools))
    if callable(choice := given.get("tool_choice")):
        given["tool_choice"] = {"name": getattr(choice, "__name__", None)}
    usual = {"system": defaults.serving.system, "max_tokens": defaults.serving.max_tokens}
    return Request(**(usual | given), streams=streams)
