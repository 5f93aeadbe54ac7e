"""Work out what `tool_choice` and a schema allow a reply to be."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..markup.formats.syntax import Format
from ..markup.grammar.limits import require_within_limits
from ..markup.grammar.reply import Constraint
from ..markup.messages.tools import Tool
from ..report import OptionError, UnsupportedError, excerpt, some_of
from .request import Request

Choice = str | Mapping[str, Any]

_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}


def constraint_for(request: Request, tools: Sequence[Tool], format: Format) -> Constraint | None:
    """Return the constraint on the reply, or None if the model may write anything."""
    constraint = _constraint(request, tools, format)
    for what, schema in constraint.schemas.items() if constraint else ():
        require_within_limits(schema, what)
    return constraint


def _constraint(request: Request, tools: Sequence[Tool], format: Format) -> Constraint | None:
    (choice, allowed), schema = _allowed(request.tool_choice, tools), request.schema
    declared = tuple(tool.name for tool in tools) if format.calls else ()
    strict = frozenset(tool.name for tool in allowed if tool.strict)
    if choice not in ("auto", "none"):
        chosen = allowed if choice == "required" else [_named(choice, tools)]
        if not chosen:
            raise OptionError("tool_choice is required, and there are no tools.", "Declare one.")
        if not format.calls:
            raise UnsupportedError(
                f"A call cannot be required: the reply format {format.name} has no call syntax.",
                "Leave out --format.",
            )
        return Constraint(
            tools={tool.name: tool.parameters for tool in chosen},
            strict=strict,
            declared=declared,
            several_calls=choice == "required" and request.parallel_tool_calls is True,
        )
    several = request.parallel_tool_calls is not False
    allows_any = choice == "auto" and several and not strict and len(allowed) == len(tools)
    if (allows_any or not declared) and schema is None:
        return None
    callable_tools = allowed if declared and choice == "auto" else ()
    return Constraint(
        text=schema is None,
        schema=schema,
        tools={t.name: t.parameters if t.strict else _ANY_ARGUMENTS for t in callable_tools},
        strict=strict,
        declared=declared,
        several_calls=several,
    )


def _allowed(choice: Choice, tools: Sequence[Tool]) -> tuple[Choice, Sequence[Tool]]:
    """Unpack `allowed_tools`. The other tools stay in the prompt, so that the cache holds."""
    if not (isinstance(choice, Mapping) and choice.get("type") == "allowed_tools"):
        return choice, tools
    match choice.get("allowed_tools"):
        case {"mode": "auto" | "required" as mode, "tools": list(listed)}:
            named = {tool.name: tool for tool in (_named(each, tools) for each in listed)}
            return mode, list(named.values())
    raise OptionError(
        "allowed_tools needs the mode auto or required and a list of tools, "
        f"and is {excerpt(choice.get('allowed_tools'))}."
    )


def schema_of(response_format: Any) -> Mapping[str, Any] | None:
    """Return the schema in OpenAI's `response_format`, or None for free text."""
    match response_format:
        case {"type": "text"}:
            return None
        case {"type": "json_schema", "json_schema": {"schema": dict() as schema}}:
            return schema
        case {"type": "json_schema" | "json_object", "schema": dict() as schema}:  # llama-server's
            return schema
        case {"type": "json_object"}:
            return {"type": "object"}
    raise OptionError(
        "response_format must have the type text, json_object, or json_schema with a schema, "
        f"and is {excerpt(response_format)}."
    )


def _named(choice: Choice, tools: Sequence[Tool]) -> Tool:
    function = choice.get("function", choice) if isinstance(choice, Mapping) else {"name": choice}
    name = function.get("name") if isinstance(function, Mapping) else None
    for tool in tools:
        if tool.name == name:
            return tool
    choices = some_of(["auto", "none", "required", *(tool.name for tool in tools)], 10)
    raise OptionError(f"tool_choice is {excerpt(name or choice)}.", f"It must be one of {choices}.")
