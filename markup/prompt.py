"""Messages and tools to a prompt's segments."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

from .guard import Guard
from .history import Draft, Recaster
from .splice import Part, Splicer, Written, stub
from .syntax import Format, looks_like_marker
from .template import Template

_TYPED_ON_PURPOSE = "/nothink"


def markup_tokens(template: Template, format: Format, added: Mapping[str, int]) -> dict[str, int]:
    """The tokens that shape a conversation. Other added tokens are words like any other."""

    def is_markup(text: str) -> bool:
        used = text in format.markers or text in template.source or text.startswith("<|")
        return used and looks_like_marker(text)

    return {text: token for text, token in added.items() if is_markup(text)} | {**template.control}


def protected_spellings(tokens: Collection[str], *, parse_special: bool) -> frozenset[str]:
    """Those that stay text in a message. chatglm3's `sop` and `eop` always do: words hold them."""
    protected = (text for text in tokens if text.isalpha() or not parse_special)
    return frozenset(protected) - {_TYPED_ON_PURPOSE}


class Renderer:
    def __init__(
        self, template: Template, format: Format, added: Mapping[str, int], *, parse_special: bool
    ) -> None:
        """With `parse_special`, a message may spell a token."""
        self._template, self._format = template, format
        self._recaster = Recaster(template, format)
        self.tokens = markup_tokens(template, format, added)
        self.splicer = Splicer(format, self.tokens)
        self._protected = protected_spellings(self.tokens, parse_special=parse_special)

    def render(
        self,
        messages: Sequence[Draft],
        tools: Sequence[Draft] = (),
        arguments: Mapping[str, Any] | None = None,
        *,
        keep_thoughts: bool = False,
        written: Mapping[int, Written] | None = None,
    ) -> Sequence[Part]:
        """`messages` are from `read_messages`, and `tools` are declarations.

        `written` has replies to put in the place of messages, by index, where the template allows.
        """
        inputs = [self._template.source, messages, tools, arguments]
        guard = Guard(self.tokens, self._protected, inputs)
        glue, mark = guard.unused_character(), guard.unused_character()
        declarations, variables = guard.protect(tools), guard.protect(arguments or {})
        protected = cache(lambda index: self._protect(messages[index], guard))
        written = written or {}
        while True:
            drafts = [
                stub(guard.protect(m), n, written[n], mark) if n in written else protected(n)
                for n, m in enumerate(messages)
            ]
            drafts, declared = self._recaster.recast(
                drafts, declarations, keep_thoughts=keep_thoughts, blank=guard.character, glue=glue
            )
            text = self._template.text(drafts, arguments={**variables, "tools": declared})
            *glued, last = text.split(glue)
            segments = guard.segments("".join([*map(str.rstrip, glued), last]))
            parts, done = self.splicer.splice(segments, written, mark, keep_thoughts=keep_thoughts)
            if len(done) == len(written):
                return parts
            written = {index: written[index] for index in done}

    def _protect(self, message: Draft, guard: Guard) -> Draft:
        guarded, thought = guard.protect(message), self._format.thought
        if thought and message["role"] == "assistant" and "reasoning_content" not in message:
            # Some clients keep the thought in the content, and templates look for it there.
            inline = rf"\s*{re.escape(thought.open)}.*?{re.escape(thought.close)}"
            if re.match(inline, message["content"], re.DOTALL):
                opened = guard.release(guarded["content"], thought.open)
                guarded["content"] = guard.release(opened, thought.close)
        return guarded
