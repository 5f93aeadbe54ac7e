"""Work out what `tool_choice` and a schema allow a reply to be."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..markup.grammar import Constraint
from ..markup.grammar.limits import require_within_limits
from ..markup.syntax import Format
from ..markup.tools import Tool
from ..report import OptionError, UnsupportedError, excerpt, some_of
from .request import Request

_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}


def constraint_for(request: Request, tools: Sequence[Tool], format: Format) -> Constraint | None:
    """Return the constraint on the reply, or None if the model may write anything."""
    constraint = _constraint(request, tools, format)
    for what, schema in constraint.schemas.items() if constraint else ():
        require_within_limits(schema, what)
    return constraint


def _constraint(request: Request, tools: Sequence[Tool], format: Format) -> Constraint | None:
    choice, schema = request.tool_choice, request.schema
    declared = tuple(tool.name for tool in tools) if format.calls else ()
    if choice not in ("auto", "none"):
        chosen = tools if choice == "required" else [_named(choice, tools)]
        if not chosen:
            raise OptionError("tool_choice is required, and there are no tools.", "Declare one.")
        if not format.calls:
            raise UnsupportedError(
                f"A call cannot be required: the reply format {format.name} has no call syntax.",
                "If the model has one, name it with --format.",
            )
        return Constraint(
            tools={tool.name: tool.parameters for tool in chosen},
            declared=declared,
            several_calls=choice == "required" and request.parallel_tool_calls is True,
        )
    several = request.parallel_tool_calls is not False
    is_free = not declared or (choice == "auto" and several and not any(t.strict for t in tools))
    if is_free and schema is None:
        return None
    callable_tools = tools if declared and choice == "auto" else ()
    return Constraint(
        text=schema is None,
        schema=schema,
        tools={t.name: t.parameters if t.strict else _ANY_ARGUMENTS for t in callable_tools},
        declared=declared,
        several_calls=several,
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


def _named(choice: str | Mapping[str, Any], tools: Sequence[Tool]) -> Tool:
    function = choice.get("function", choice) if isinstance(choice, Mapping) else {"name": choice}
    name = function.get("name") if isinstance(function, Mapping) else None
    for tool in tools:
        if tool.name == name:
            return tool
    choices = some_of(["auto", "none", "required", *(tool.name for tool in tools)], 10)
    raise OptionError(f"tool_choice is {excerpt(name or choice)}.", f"It must be one of {choices}.")
