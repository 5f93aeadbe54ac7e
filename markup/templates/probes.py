"""The small conversations and tools by which a template is tried."""

import json
from collections.abc import Mapping
from typing import Any

from ..messages.reading import call_of

SYSTEM = {"role": "system", "content": "ProbeRules"}
USER = {"role": "user", "content": "ProbeQuestion"}
_TYPES = {str: "string", int: "integer", bool: "boolean", list: "array", dict: "object"}


def tool(name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Declare a tool that takes these arguments, with every field that a template may insist on."""

    def schema(value: Any) -> dict[str, Any]:
        fields: dict[str, Any] = {"type": _TYPES[type(value)], "description": "A value."}
        if isinstance(value, dict):
            fields |= {"properties": {k: schema(v) for k, v in value.items()}, "required": []}
        return fields | ({"items": schema(value[0])} if isinstance(value, list) else {})

    function = {"name": name, "description": "A tool.", "parameters": schema(dict(arguments))}
    return {"type": "function", "function": function}


def call(number: int, name: str, arguments: Any, *, as_text: bool = False) -> dict[str, Any]:
    """Build a call. The id has nine characters, since some templates insist on that."""
    return call_of(f"ProbeId0{number}", name, json.dumps(arguments) if as_text else arguments)
