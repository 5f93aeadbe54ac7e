"""A chat template, rendered as transformers renders it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from ...report import GlmtoolError
from ..messages.reading import Message
from . import sandbox
from .guard import Guard, Segment

FailureKind = Literal["syntax", "limit", "python-only", "raised"]


class TemplateError(GlmtoolError):
    """A chat template could not be rendered. `reason` is the bare cause, and `kind` is one of:

    - "syntax": the template is not valid Jinja.
    - "limit": it passed the limit on time, memory or output.
    - "python-only": Python's sandbox or `tojson` refused something that llama.cpp's may accept.
    - "raised": any other failure, including the template's own `raise_exception`.
    """

    code = "template"

    def __init__(self, cause: str = "", reason: str = "", kind: FailureKind = "raised") -> None:
        super().__init__(cause)
        self.reason = reason
        self.kind: FailureKind = kind


@dataclass(frozen=True)
class Template:
    """A chat template's Jinja source, with the tokens and variables that it may use."""

    source: str
    origin: str
    """Where the template came from, for error messages."""
    control: Mapping[str, int] = field(default_factory=dict)
    """The vocabulary's control tokens."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """bos_token, eos_token and the like."""
    tool_source: str | None = None
    """The template named tool_use, which takes the place of `source` when there are tools."""

    @property
    def sources(self) -> str:
        return self.source + (self.tool_source or "")

    def text(
        self,
        messages: Sequence[Message],
        *,
        add_generation_prompt: bool = True,
        arguments: Mapping[str, Any] | None = None,
    ) -> str:
        """Render messages. `arguments` are more variables, such as tools and enable_thinking."""
        variables = {
            "tools": None,
            "documents": None,
            **self.variables,
            **(arguments or {}),
            "messages": [_with_both_names_for_reasoning(message) for message in messages],
            "add_generation_prompt": add_generation_prompt,
        }
        source = self.tool_source if self.tool_source and variables["tools"] else self.source
        answer = sandbox.render(source, variables)
        if "error" in answer:
            reason = answer["error"].rstrip(".") + "."
            cause = f"The chat template from {self.origin} failed: {reason}"
            raise TemplateError(cause, reason, cast(FailureKind, answer["kind"]))
        return answer["text"]

    def segments(
        self, messages: Sequence[Message], *, add_generation_prompt: bool = True
    ) -> list[Segment]:
        """Render, and split at the control tokens. A token spelled in a message stays text."""
        guard = Guard(self.control, self.control, [self.source, messages])
        text = self.text(guard.protect(messages), add_generation_prompt=add_generation_prompt)
        return guard.segments(text)


def _with_both_names_for_reasoning(message: Message) -> dict[str, Any]:
    reasoning = message.get("reasoning_content")
    return dict(message) if reasoning is None else {"thinking": reasoning, **message}
