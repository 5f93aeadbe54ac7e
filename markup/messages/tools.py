"""Tools as OpenAI's clients declare them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...report import InputError, LimitError, excerpt
from ...storage.json_text import require_plain
from ..schema.references import require_small

NAME_CHARACTERS = r"\w./:-"
"""For a regular expression's character class."""
_NAME = re.compile(f"[{NAME_CHARACTERS}]{{1,256}}")
MAX_TOOLS = 1024
_FUNCTION_KEYS = ("description", "parameters", "strict")  # people also put them beside `function`
_is_schema_key = re.compile(r"(input_?)?schema|param(s|eters?)", re.IGNORECASE).fullmatch


@dataclass(frozen=True)
class Tool:
    """A function that the model may call."""

    name: str
    parameters: dict[str, Any]
    strict: bool
    """If true, the arguments must fit the schema even when the call is not forced."""
    declaration: dict[str, Any]
    """The tool as templates take it: {"type": "function", "function": {…}}."""


def is_tool_name(name: object) -> bool:
    """True if a tool may have this name."""
    return isinstance(name, str) and bool(_NAME.fullmatch(name))


def read_tools(declarations: Sequence[Mapping[str, Any]]) -> list[Tool]:
    """Check tools. Each is OpenAI's {"type": "function", "function": …}, or the function alone."""
    if not isinstance(declarations, list | tuple):
        raise InputError(f"The tools must be a list, and are {excerpt(declarations)}.")
    if len(declarations) > MAX_TOOLS:
        raise LimitError(f"There are {len(declarations):,} tools. The limit is {MAX_TOOLS:,}.")
    tools: dict[str, Tool] = {}
    for index, declaration in enumerate(declarations):
        try:
            tool = _read_tool(declaration)
        except ValueError as error:
            raise InputError(f"tools[{index}] cannot be used: {error}.") from None
        require_small(tool.parameters, f"The schema of {tool.name}")
        if tools.setdefault(tool.name, tool) is not tool:
            raise InputError(f"Two tools are named {tool.name}.", "Rename one.")
    return list(tools.values())


def _read_tool(declaration: Any) -> Tool:
    require_plain(declaration)
    if not isinstance(declaration, dict):
        raise ValueError(f"it must be an object, and is {excerpt(declaration)}")
    if declaration.get("type", "function") != "function":
        raise ValueError(f"its type is {excerpt(declaration['type'])}, and only functions work")
    function = declaration.get("function", {k: v for k, v in declaration.items() if k != "type"})
    if not (isinstance(function, dict) and is_tool_name(function.get("name"))):
        raise ValueError("it needs a name of at most 256 letters, digits and _ - . / :")
    beside = {key: declaration.get(key) for key in _FUNCTION_KEYS if key not in function}
    function = {key: value for key, value in (function | beside).items() if value is not None}
    if function.get("strict") is False:  # some APIs' clients must always send it
        del function["strict"]
    if "parameters" not in function and (key := next(filter(_is_schema_key, function), None)):
        raise ValueError(f"its schema must be under parameters, not {key}")
    parameters = function.get("parameters", {})
    if not isinstance(parameters, dict) or not isinstance(function.get("description", ""), str):
        raise ValueError("its parameters must be a JSON Schema, and its description text")
    return Tool(
        name=function["name"],
        parameters=parameters,
        strict=function.get("strict") is True,
        declaration={"type": "function", "function": function},
    )
