"""Find out which fields a template uses. Templates ignore fields silently, so each is probed."""

import json
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal

from ..messages.reading import Message
from . import probes
from .probes import SYSTEM, USER
from .template import Template, TemplateError

ToolPlace = Literal["variable", "tools", "functions"]
"""Where a template reads tools: its `tools` variable, or this field of the system message."""

_PROBE = "GlmtoolProbe"
_ASSISTANT = {"role": "assistant", "content": "Answer"}
_TOOL = probes.tool("f", {"key": ""})


class Abilities:
    """What a template can render. Each property is found by rendering a small example."""

    def __init__(self, template: Template) -> None:
        self.template = template
        self.role = lru_cache(16)(self._takes_role)

    @cached_property
    def tool_place(self) -> ToolPlace | None:
        tools = [probes.tool(_PROBE, {"key": ""})]
        if self._shows([USER], tools=tools):
            return "variable"
        if self._shows([{**SYSTEM, "tools": tools}, USER], tools=None):
            return "tools"
        functions = [{**SYSTEM, "functions": json.dumps(tools)}, USER]
        return "functions" if self._shows(functions, tools=None) else None

    @cached_property
    def arguments(self) -> Literal["mapping", "text"] | None:
        """The form in which the template shows a call's arguments. None if it shows no calls."""
        if self._shows(_tool_turn(_PROBE)):
            return "mapping"
        return "text" if self._shows(_tool_turn(_PROBE, as_text=True)) else None

    @property
    def calls(self) -> bool:
        return self.arguments is not None

    @cached_property
    def several_calls(self) -> bool:
        return self._shows(self._turn("first", _PROBE))

    @cached_property
    def calls_without_tools(self) -> bool:
        """True if the template shows past calls and their results when no tool is declared."""
        turns = (self._turn(_PROBE), self._turn("value", result=_PROBE))
        return all(self._shows(turn, tools=None) for turn in turns)

    @cached_property
    def any_id(self) -> bool:
        """False if the template takes only ids of nine characters."""
        user, reply, result = self._turn(_PROBE)
        long = "call_" + "0" * 24
        reply = {**reply, "tool_calls": [{**reply["tool_calls"][0], "id": long}]}
        return self._shows([user, reply, {**result, "tool_call_id": long}])

    @cached_property
    def shows_ids(self) -> bool:
        """True if a result names its call by an id that the call shows too."""
        turn = self._turn("value")
        return self.text(turn).count(turn[-1]["tool_call_id"]) > 1

    @cached_property
    def reasoning(self) -> bool:
        user, reply, result = self._turn("value")
        thought = {"reasoning_content": _PROBE}
        turns = ([user, _ASSISTANT | thought], [user, {**reply, **thought}, result])
        return any(self._shows(turn, enable_thinking=True) for turn in turns)

    @cached_property
    def metadata(self) -> bool:
        """True if the template shows `metadata`, GLM-4's field for a message's first line."""
        return self._shows([USER, {**_ASSISTANT, "metadata": _PROBE}])

    @cached_property
    def system(self) -> bool:
        messages = [{**SYSTEM, "content": _PROBE}, USER]
        return self._shows(messages, tools=None) or self._shows(messages)

    @cached_property
    def later_system(self) -> bool:
        return self._shows([SYSTEM, USER, _ASSISTANT, {**SYSTEM, "content": _PROBE}, USER])

    @cached_property
    def references(self) -> bool:
        """True if the template shows a tool's whole schema, or follows its $ref."""
        tool = probes.tool("f", {})
        tool["function"]["parameters"] |= {
            "properties": {"key": {"$ref": "#/$defs/a"}},
            "$defs": {"a": {"type": "string", "enum": [_PROBE]}},
        }
        return self._shows([USER], tools=[tool])

    @cached_property
    def stray_results(self) -> bool:
        """True if the template shows a tool's result that has no call directly before it."""
        *before, result = self._turn("value", result=_PROBE)
        return self._shows([*before, USER, result]) and self._shows([USER, _ASSISTANT, result])

    @cached_property
    def image_placeholder(self) -> str | None:
        """What the template writes for an image among the parts of a user's message."""
        text = {"type": "text", "text": _PROBE}
        shown = self.text(
            [{"role": "user", "content": [text, {"type": "image"}, text]}], tools=None
        )
        between = "".join(shown.split(_PROBE)[1:-1]).strip()
        # A template that takes no parts prints the list, and one for text may write a sentence.
        return between if between and between[0] in "<[" and " " not in between else None

    def completed(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        """Give each reply an empty thought, if the template insists on one."""
        has_reply = any(message["role"] == "assistant" for message in messages)
        empty = {"reasoning_content": ""} if has_reply and self._needs_thought else {}
        return [{**empty, **m} if m["role"] == "assistant" else dict(m) for m in messages]

    @cached_property
    def _needs_thought(self) -> bool:
        with_thought = [USER, {**_ASSISTANT, "reasoning_content": ""}, USER]
        return not self._render([USER, _ASSISTANT, USER]) and bool(self._render(with_thought))

    def text(self, messages: Sequence[Message], *, open_reply: bool = True, **given: Any) -> str:
        """Render with a tool present, if the template takes one. A failure gives no text."""
        if "tools" not in given and self.tool_place == "variable":
            given["tools"] = [_TOOL]
        return self._render(self.completed(messages), open_reply=open_reply, **given)

    def _render(self, messages: Sequence[Message], *, open_reply: bool = True, **given: Any) -> str:
        try:
            return self.template.text(messages, add_generation_prompt=open_reply, arguments=given)
        except TemplateError as error:
            if error.kind == "limit":  # every other probe would take as long
                raise
            return ""

    def _takes_role(self, role: str) -> bool:
        *before, result = self._turn("value", result=_PROBE)
        return self._shows([*before, {**result, "role": role}])

    def _turn(self, *values: str, result: str = "Result") -> list[Message]:
        return _tool_turn(*values, result=result, as_text=self.arguments == "text")

    def _shows(self, messages: Sequence[Message], **arguments: Any) -> bool:
        return _PROBE in self.text(messages, **arguments)


def _tool_turn(*values: str, result: str = "Result", as_text: bool = False) -> list[Message]:
    """Build a user's message, a reply with one call for each value, and the calls' results."""
    calls = [probes.call(n, "f", {"key": v}, as_text=as_text) for n, v in enumerate(values)]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": result} for call in calls]
    return [USER, {"role": "assistant", "content": "", "tool_calls": calls}, *results]
