"""Find out which fields a template uses. Templates ignore fields silently, so each is probed."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

from .messages import Message, call_of
from .template import Template, TemplateError

ToolPlace = Literal["variable", "tools", "functions"]
"""Where a template reads tools: its `tools` variable, or this field of the system message."""

_PROBE = "GlmtoolProbe"
_SYSTEM = {"role": "system", "content": "Rules"}
_USER = {"role": "user", "content": "Question"}
_ASSISTANT = {"role": "assistant", "content": "Answer"}


def _tool(name: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {"key": {"type": "string"}}, "required": []}
    function = {"name": name, "description": "A tool.", "parameters": parameters}
    return {"type": "function", "function": function}


def _tool_turn(*values: str, result: str = "Result", **fields: str) -> list[Message]:
    """Build a user's message, a reply with one call for each value, and the calls' results."""
    ids = [f"call0000{index}" for index in range(len(values))]  # some insist on nine characters
    calls = [call_of(id, "f", {"key": value}) for id, value in zip(ids, values, strict=True)]
    results = [{"role": "tool", "tool_call_id": id, "content": result} for id in ids]
    return [_USER, {"role": "assistant", "content": "", "tool_calls": calls, **fields}, *results]


class Abilities:
    """What a template can render. Each property is found by rendering a small example."""

    def __init__(self, template: Template) -> None:
        self._template = template

    @cached_property
    def tool_place(self) -> ToolPlace | None:
        tools = [_tool(_PROBE)]
        if self._shows([_USER], tools=tools):
            return "variable"
        if self._shows([{**_SYSTEM, "tools": tools}, _USER]):
            return "tools"
        functions = [{**_SYSTEM, "functions": json.dumps(tools)}, _USER]
        return "functions" if self._shows(functions) else None

    @cached_property
    def calls(self) -> bool:
        return self._shows(_tool_turn(_PROBE))

    @cached_property
    def several_calls(self) -> bool:
        return self._shows(_tool_turn("first", _PROBE))

    @cached_property
    def reasoning(self) -> bool:
        last = [_USER, {**_ASSISTANT, "reasoning_content": _PROBE}]
        return self._shows(last) or self._shows(_tool_turn("value", reasoning_content=_PROBE))

    @cached_property
    def metadata(self) -> bool:
        """True if the template shows `metadata`, GLM-4's field for a message's first line."""
        return self._shows([_USER, {**_ASSISTANT, "metadata": _PROBE}])

    @cached_property
    def later_system(self) -> bool:
        return self._shows([_SYSTEM, _USER, _ASSISTANT, {**_SYSTEM, "content": _PROBE}, _USER])

    @cached_property
    def references(self) -> bool:
        """True if the template shows a tool's whole schema, or follows its $ref."""
        tool = _tool("f")
        tool["function"]["parameters"] |= {
            "properties": {"key": {"$ref": "#/$defs/a"}},
            "$defs": {"a": {"type": "string", "enum": [_PROBE]}},
        }
        return self._shows([_USER], tools=[tool])

    @cached_property
    def stray_results(self) -> bool:
        """True if the template shows a tool's result that does not directly follow its call."""
        *before, result = _tool_turn("value", result=_PROBE)
        return self._shows([*before, _USER, result])

    def role(self, role: str) -> bool:
        *before, result = _tool_turn("value", result=_PROBE)
        return self._shows([*before, {**result, "role": role}])

    def _shows(self, messages: Sequence[Message], **arguments: Any) -> bool:
        try:
            return _PROBE in self._template.text(messages, arguments=arguments)
        except TemplateError:
            return False
