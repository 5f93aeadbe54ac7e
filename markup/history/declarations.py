"""Simplify a tool's schema for templates that paraphrase it and understand only simple ones."""

from typing import Any

from ...storage.json_text import to_json
from ..schema.references import follow

_MAX_INLINED = 256  # references in one tool, since each may hold more
_MAX_INLINED_CHARACTERS = 250_000
# Gemma's template takes a parameter with one of these names for the keyword, and skips it.
_KEYWORDS = ("description", "type", "properties", "required", "nullable")


def simplified(function: dict[str, Any], blank: str) -> dict[str, Any]:
    """`blank` is a character that is taken out of the rendered text."""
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
