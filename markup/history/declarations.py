"""Declare tools in the place and the form that a template can take."""

from typing import Any

from ...report import UnsupportedError
from ...storage.json_text import to_json
from ..messages.reading import ChatItem
from ..schema.references import follow
from .reshaping import with_system_as_user
from .target import Target
from .teaching import call_instruction, tool_description

_NO_PARAMETERS = {"type": "object", "properties": {}, "required": []}

_MAX_INLINED = 256  # references in one tool, since each may hold more
_MAX_INLINED_CHARACTERS = 250_000
# Gemma's template takes a parameter with one of these names for the keyword, and skips it.
_KEYWORDS = ("description", "type", "properties", "required", "nullable")


def declare(
    messages: list[ChatItem], tools: list[ChatItem], target: Target
) -> tuple[list[ChatItem], list[ChatItem] | None]:
    """Put the tools in the system message, or return them as the template's variable `tools`."""
    if not tools:
        return messages, None
    can, format = target.can, target.format
    place = None if target.describes_tools else can.tool_place
    if target.level.is_regular:
        tools = _with_defaults(tools, description="", parameters=_NO_PARAMETERS)
    elif format.channels:  # its template fails on a tool with no description
        tools = _with_defaults(tools, description="")
    if place and format.is_generic:
        messages = _with_instruction(messages, call_instruction(format))
    if place == "variable":
        if not can.references:
            tools = [{**t, "function": simplified(t["function"], target.blank)} for t in tools]
        return messages, tools
    has_system = messages[0]["role"] == "system"
    system: ChatItem = dict(messages[0]) if has_system else {"role": "system", "content": ""}
    if place:
        system[place] = tools if place == "tools" else to_json(tools)
    elif format.calls:
        texts = filter(None, [system["content"], tool_description(format, tools)])
        system["content"] = ("\n" if format.tool_prompt else "\n\n").join(texts)
    else:
        raise UnsupportedError(
            f"The chat template from {can.template.origin} cannot take tools, and the reply "
            f"format {format.name} has no syntax for calls.",
            "Leave out --format.",
        )
    return [system, *messages[has_system:]], None


def _with_instruction(messages: list[ChatItem], text: str) -> list[ChatItem]:
    """Add text to the first message. A new system message would displace the template's own."""
    first, *rest = messages
    if first["role"] == "system":
        return [{**first, "content": f"{first['content']}\n\n{text}"}, *rest]
    return with_system_as_user([{"role": "system", "content": text}, *messages])


def _with_defaults(tools: list[ChatItem], **fields: object) -> list[ChatItem]:
    return [{**tool, "function": {**fields, **tool["function"]}} for tool in tools]


def simplified(function: dict[str, Any], blank: str) -> dict[str, Any]:
    """Simplify a tool's schema for a template that paraphrases it, and knows only simple ones.

    `blank` is a character that is taken out of the rendered text.
    """
    root, inlined, characters = function.get("parameters"), 0, 0

    def disguised(key: Any) -> Any:
        return key + blank if key in _KEYWORDS else key

    def simplify(schema: Any, within: tuple[int, ...]) -> Any:
        nonlocal inlined, characters
        if not isinstance(schema, dict):
            return {}
        schema = _without_null_choice(schema)
        target = follow(schema.pop("$ref", None), root)
        has_room = inlined < _MAX_INLINED and characters < _MAX_INLINED_CHARACTERS
        if isinstance(target, dict) and id(target) not in within and has_room:
            inlined, characters = inlined + 1, characters + len(to_json(target))
            return simplify(target | schema, (*within, id(target)))
        if isinstance(table := schema.get("properties"), dict):
            schema["properties"] = {disguised(k): simplify(v, within) for k, v in table.items()}
        if isinstance(schema.get("required"), list):
            schema["required"] = list(map(disguised, schema["required"]))
        if "items" in schema:
            schema["items"] = simplify(schema["items"], within)
        if isinstance(choices := schema.get("oneOf"), list):
            schema["oneOf"] = [simplify(choice, within) for choice in choices]
        if {"enum", "oneOf"} & schema.keys() and not isinstance(schema.get("default", ""), str):
            schema["default"] = to_json(schema["default"])  # harmony adds it to a string
        return schema

    return function if root is None else {**function, "parameters": simplify(root, ())}


def _without_null_choice(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a copy in which pydantic's anyOf of a value and null is just that value's schema."""
    rest = dict(schema)
    match rest.pop("anyOf", None):
        case [dict() as value, {"type": "null"}] | [{"type": "null"}, dict() as value]:
            return value | rest | {"nullable": True}
        case _:
            return dict(schema)
