"""Try a chat template on short conversations, in the sandbox."""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ..markup.messages.reading import Message
from ..markup.templates.template import FailureKind, Template, TemplateError

_QUESTION = "ProbeQuestion"
_USER = {"role": "user", "content": _QUESTION}
_BEFORE_THE_QUESTION = {
    "a system message": [{"role": "system", "content": "Be brief."}],
    "an earlier turn": [
        {"role": "user", "content": "Hi."},
        {"role": "assistant", "content": "Hi."},
    ],
}
_PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Its name."}},
    "required": ["city"],
}
_TOOL = {
    "type": "function",
    "function": {"name": "weather", "description": "Today's.", "parameters": _PARAMETERS},
}


class RenderFailure(NamedTuple):
    """Why a template did not render a conversation."""

    reason: str
    kind: FailureKind | Literal["drops-message"]

    @property
    def is_certain(self) -> bool:
        """False if the template may only need another kind of input."""
        return self.kind in ("syntax", "limit", "drops-message")


def _failure(
    template: Template, *ways: Sequence[Message], **arguments: Any
) -> RenderFailure | None:
    """None if any of these ways to write one conversation renders, or else the first failure."""
    failures = []
    for messages in ways:
        try:
            if _QUESTION in template.text(messages, arguments=arguments):
                return None
            failures.append(RenderFailure("it leaves out the user's message.", "drops-message"))
        except TemplateError as error:
            failures.append(RenderFailure(error.reason, error.kind))
            if error.kind == "limit":
                break
    return failures[0]


def fails_plainly(template: Template) -> RenderFailure | None:
    """Return why the template cannot render one user's message, or None if it can."""
    in_parts = {"role": "user", "content": [{"type": "text", "text": _QUESTION}]}
    return _failure(template, [_USER], [in_parts])


def drops_message_after(template: Template) -> str | None:
    """What makes the template leave out the user's next message. To raise an error is not that."""
    for name, before in _BEFORE_THE_QUESTION.items():
        failure = _failure(template, [*before, _USER])
        if failure and failure.kind == "drops-message":
            return name
    return None


def first_prompt(template: Template) -> str:
    """The prompt for one user's message, or an empty text if the template fails on it."""
    try:
        return template.text([_USER])
    except TemplateError:
        return ""


def fails_with_tools(template: Template) -> RenderFailure | None:
    """Return why the template cannot render a tool, a call and its result, if so."""
    if "tools" not in template.source and "tool_calls" not in template.source:
        return None
    if "parameter_definitions" in template.source:  # Cohere's take tools in a shape of their own
        return _failure(
            template, [_USER], tools=[{**_TOOL["function"], "parameter_definitions": {}}]
        )

    def after_call(arguments: object) -> list[Message]:
        function = {"name": "weather", "arguments": arguments}
        call = {"id": "call00000", "type": "function", "function": function}
        result = {"role": "tool", "tool_call_id": call["id"], "name": "weather", "content": "Rain."}
        return [
            _USER,
            {"role": "assistant", "content": "", "reasoning_content": "Ask.", "tool_calls": [call]},
            result,
        ]

    arguments = {"city": "Oslo"}
    histories = after_call(arguments), after_call(json.dumps(arguments))
    return _failure(template, [_USER], tools=[_TOOL]) or _failure(
        template, *histories, tools=[_TOOL]
    )
