"""Messages and tools to a prompt's segments."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from .guard import Guard, Segment
from .history import Draft, Recaster
from .syntax import Format, looks_like_marker
from .template import Template

_TYPED_ON_PURPOSE = "/nothink"


def markup_tokens(template: Template, format: Format, added: Mapping[str, int]) -> dict[str, int]:
    """The tokens that shape a conversation. Other added tokens are words like any other."""

    def is_markup(text: str) -> bool:
        used = text in format.markers or text in template.source or text.startswith("<|")
        return used and looks_like_marker(text)

    return {text: token for text, token in added.items() if is_markup(text)} | {**template.control}


class Renderer:
    def __init__(
        self, template: Template, format: Format, added: Mapping[str, int], *, parse_special: bool
    ) -> None:
        """With `parse_special`, a message may spell a token."""
        self._template, self._format = template, format
        self._recaster = Recaster(template, format)
        self.tokens = markup_tokens(template, format, added)
        # chatglm3's `sop` and `eop` are parts of ordinary words.
        protected = (text for text in self.tokens if text.isalpha() or not parse_special)
        self._protected = frozenset(protected) - {_TYPED_ON_PURPOSE}

    def segments(
        self,
        messages: Sequence[Draft],
        tools: Sequence[Draft] = (),
        arguments: Mapping[str, Any] | None = None,
        *,
        keep_thoughts: bool = False,
    ) -> list[Segment]:
        """`messages` are from `read_messages`, and `tools` are declarations."""
        inputs = [self._template.source, messages, tools, arguments]
        guard = Guard(self.tokens, self._protected, inputs)
        glue = guard.unused_character()
        drafts, declared = self._recaster.recast(
            [self._protect(message, guard) for message in messages],
            guard.protect(tools),
            keep_thoughts=keep_thoughts,
            blank=guard.character,
            glue=glue,
        )
        variables = {**guard.protect(arguments or {}), "tools": declared}
        text = self._template.text(drafts, arguments=variables)
        if glue in text:
            *before, last = text.split(glue)
            text = "".join([*(part.rstrip() for part in before), last])
        return guard.segments(text)

    def _protect(self, message: Draft, guard: Guard) -> Draft:
        guarded, thought = guard.protect(message), self._format.thought
        if thought and message["role"] == "assistant" and "reasoning_content" not in message:
            # Some clients keep the thought in the content, and templates look for it there.
            inline = rf"\s*{re.escape(thought.open)}.*?{re.escape(thought.close)}"
            if re.match(inline, message["content"], re.DOTALL):
                opened = guard.release(guarded["content"], thought.open)
                guarded["content"] = guard.release(opened, thought.close)
        return guarded
