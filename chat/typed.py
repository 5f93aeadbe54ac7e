"""Python's own types in a request: a class as a schema, and a function as a tool.

pydantic is slow to import, so it waits until one of those is given.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import cleandoc, iscoroutinefunction, isroutine
from typing import Any, get_origin

from ..markup.reply.events import ToolCall
from ..report import OptionError, excerpt

ToolLike = Mapping[str, Any] | Callable[..., Any]
"""A declaration in OpenAI's shape, or a function with a docstring and annotations."""


def as_schema(schema: Any) -> Any:
    """Return the JSON Schema of a type, such as a pydantic model. Anything else is kept."""
    return _json_schema(schema) if isinstance(schema, type) or get_origin(schema) else schema


def as_declaration(tool: Any) -> Any:
    """Declare a function by its name, its docstring and its annotations. Anything else is kept."""
    if not callable(tool):
        return tool
    if not (isroutine(tool) or isinstance(tool, type)):
        raise OptionError(f"{excerpt(tool)} has no name to be a tool by.", "Wrap it in a function.")
    description = {"description": cleandoc(tool.__doc__)} if tool.__doc__ else {}
    function = {"name": tool.__name__, **description, "parameters": _json_schema(tool)}
    if function["parameters"].get("type") == "array":
        raise OptionError(
            f"{tool.__name__} cannot be a tool, because a model gives its arguments by name.",
            "Take *args and / out of its signature.",
        )
    return {"type": "function", "function": function}


def run_tool(call: ToolCall, tools: Sequence[ToolLike]) -> dict[str, Any]:
    """Run the function among `tools` that a call names, and return the message with its result.

    The arguments are first checked against the annotations. If they do not fit, or there is no
    such tool, nothing runs, and the message tells the model why. The function's own errors are
    raised. A result that is not text is sent as JSON.
    """
    return {"role": "tool", "tool_call_id": call.id, "content": _result(call, tools)}


def _result(call: ToolCall, tools: Sequence[ToolLike]) -> str:
    from pydantic import TypeAdapter, ValidationError
    from pydantic_core import to_json

    tool = next((each for each in tools if _name_of(each) == call.name), None)
    if tool is None:
        return f"Error: there is no tool named {call.name}."
    if not isroutine(tool) or iscoroutinefunction(tool):
        raise OptionError(
            f"The tool {call.name} is not a plain function, so run_tool cannot run it.",
            "Run it yourself, with json.loads(call.arguments).",
        )
    # A stand-in is validated, so that the function's own ValidationError is not the model's fault.
    stand_in: Any = wraps(tool)(lambda *arguments, **keywords: (arguments, keywords))
    try:
        arguments, keywords = TypeAdapter(stand_in).validate_json(call.arguments)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        return f"Error: the arguments do not fit. {'; '.join(faults)}."
    result = tool(*arguments, **keywords)
    return result if isinstance(result, str) else to_json(result, serialize_unknown=True).decode()


def _name_of(tool: ToolLike) -> object:
    return tool.get("function", tool).get("name") if isinstance(tool, Mapping) else tool.__name__


def _json_schema(kind: Any) -> dict[str, Any]:
    from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):
        """A field's title only repeats its name, at the cost of tokens."""

        def field_title_should_be_set(self, schema: object) -> bool:
            return False

    try:
        schema = TypeAdapter(kind).json_schema(schema_generator=Untitled)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        name, reason = getattr(kind, "__name__", kind), error.message.partition(". ")[0]
        raise OptionError(
            f"{name} has no JSON Schema: {reason}.",
            "Use types that JSON can hold, and define them at the top of their module.",
        ) from None
    # pydantic would drop a key that a class lacks, so the model is not left to write one.
    for each in (schema, *schema.get("$defs", {}).values()):
        if "properties" in each:
            each.setdefault("additionalProperties", False)
    return schema
