"""A chat template, rendered as transformers renders it, and kept as segments."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..report import GlmtoolError
from ..storage.source import decode_text, read_small_file
from . import sandbox

Message = Mapping[str, Any]
Segment = str | int
"""Plain text, or the id of a control token that the template itself wrote."""

_PRIVATE_USE = range(0xF0000, 0xFFFFE)


class TemplateError(GlmtoolError):
    pass


@dataclass(frozen=True)
class Template:
    source: str
    origin: str
    """Where it came from, for messages."""
    control: Mapping[str, int] = field(default_factory=dict)
    """The vocabulary's control tokens."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """bos_token, eos_token and the like."""

    def text(self, messages: Sequence[Message], *, add_generation_prompt: bool = True) -> str:
        variables = {
            "tools": None,
            "documents": None,
            **self.variables,
            "messages": [dict(message) for message in messages],
            "add_generation_prompt": add_generation_prompt,
        }
        try:
            return sandbox.render(self.source, variables)
        except sandbox.RenderError as error:
            raise TemplateError(
                f"The chat template from {self.origin} failed: {str(error).rstrip('.')}."
            ) from error

    def segments(
        self, messages: Sequence[Message], *, add_generation_prompt: bool = True
    ) -> list[Segment]:
        """The same text, cut at the control tokens. One that a message spells stays text.

        Such a spelling goes through Jinja with a guard character inside it. Nothing else in a
        message changes, so a template that strips or searches it behaves as usual.
        """
        guard = _unused_character(self.source + json.dumps(messages, ensure_ascii=False))
        guarded = self._guard(messages, guard)
        text = self.text(guarded, add_generation_prompt=add_generation_prompt)
        # A spelling of one character has its guard after it.
        parts = re.split(f"({self._spellings})(?!{guard})", text)  # text, token, text, …
        return [
            self.control[part] if index % 2 else part.replace(guard, "")
            for index, part in enumerate(parts)
            if part
        ]

    def _guard(self, value: Any, guard: str) -> Any:
        match value:
            case str():
                return self._spelling_starts.sub(lambda start: start[0] + guard, value)
            case Mapping():
                return {self._guard(k, guard): self._guard(v, guard) for k, v in value.items()}
            case list() | tuple():
                return [self._guard(item, guard) for item in value]
            case _:
                return value

    @cached_property
    def _spellings(self) -> str:
        longest_first = sorted(self.control, key=len, reverse=True)
        return "|".join(map(re.escape, longest_first)) or "(?!)"

    @cached_property
    def _spelling_starts(self) -> re.Pattern[str]:
        """The first character of each spelling, so that overlapping ones are all found."""
        return re.compile(f"(?={self._spellings}).", re.DOTALL)


def read_template_file(path: Path) -> str:
    source = decode_text(read_small_file(path, str(path)), str(path))
    if not source.strip():
        raise GlmtoolError(f"{path} is empty, so it is no chat template.")
    return source


def _unused_character(text: str) -> str:
    if chr(_PRIVATE_USE[0]) not in text:
        return chr(_PRIVATE_USE[0])
    used = set(text)
    for code in _PRIVATE_USE:
        if chr(code) not in used:
            return chr(code)
    raise TemplateError("The messages hold every private-use character, so they cannot be guarded.")
