"""Messages and tools to a prompt's segments."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import starmap
from typing import Any

from .guard import Guard
from .history import Draft, Recaster
from .splice import Part, Splicer, Written, find_marks, stub, with_marked_thought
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
        self._drops_old_thoughts = True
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
        guard = Guard(
            self.tokens, self._protected, [self._template.source, messages, tools, arguments]
        )
        glue, mark = guard.unused_character(), guard.unused_character()
        declarations, variables = guard.protect(tools), guard.protect(arguments or {})
        written = written or {}
        # Whether the template drops a thought shows only in its output. A wrong guess costs a pass.
        dropped = set() if keep_thoughts else self._likely_dropped(messages, written)
        spliced = written.keys() - dropped

        def draft(index: int, message: Draft) -> Draft:
            if index in spliced:
                return guard.protect(stub(message, index, written[index], mark))
            protected = self._protect(message, guard)
            return with_marked_thought(protected, index, mark) if index in dropped else protected

        while True:
            drafts, declared = self._recaster.recast(
                list(starmap(draft, enumerate(messages))),
                declarations,
                keep_thoughts=keep_thoughts,
                blank=guard.character,
                glue=glue,
            )
            text = self._template.text(drafts, arguments={**variables, "tools": declared})
            *glued, last = text.split(glue)
            segments = guard.segments("".join([*map(str.rstrip, glued), last]))
            places, thoughts = find_marks(segments, mark)
            if kept := dropped & thoughts:
                self._drops_old_thoughts = False
                dropped, spliced = dropped - kept, spliced | kept
                continue
            # Where the template drops a thought, it is followed: that is what the model is used to.
            lost = {n for n in spliced - thoughts if written[n].has_thought and not keep_thoughts}
            self._drops_old_thoughts |= bool(lost)
            places = {index: found for index, found in places.items() if index not in lost}
            parts, done = self.splicer.splice(segments, places, written, mark)
            if done == spliced:
                return parts
            spliced = done

    def _likely_dropped(
        self, messages: Sequence[Draft], written: Mapping[int, Written]
    ) -> set[int]:
        last_user = max((n for n, m in enumerate(messages) if m["role"] == "user"), default=0)
        old = {index for index, reply in written.items() if reply.has_thought and index < last_user}
        return old if self._drops_old_thoughts else set()

    def _protect(self, message: Draft, guard: Guard) -> Draft:
        guarded, thought = guard.protect(message), self._format.thought
        if thought and message["role"] == "assistant" and "reasoning_content" not in message:
            # Some clients keep the thought in the content, and templates look for it there.
            inline = rf"\s*{re.escape(thought.open)}.*?{re.escape(thought.close)}"
            if re.match(inline, message["content"], re.DOTALL):
                opened = guard.release(guarded["content"], thought.open)
                guarded["content"] = guard.release(opened, thought.close)
        return guarded
