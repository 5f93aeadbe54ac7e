"""Render messages and tools as the segments of a prompt."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .guard import Guard, Segment
from .history import ChatItem, Recaster
from .splice import PromptPart, Splicer, Written, find_marks, stub, with_marked_thought
from .syntax import Format, looks_like_marker
from .template import Template

_TYPED_ON_PURPOSE = "/nothink"


def markup_tokens(template: Template, format: Format, added: Mapping[str, int]) -> dict[str, int]:
    """Return the tokens that structure a conversation. Other added tokens are ordinary words."""

    def is_markup(text: str) -> bool:
        used = text in format.markers or text in template.source or text.startswith("<|")
        return used and looks_like_marker(text)

    return {text: token for text, token in added.items() if is_markup(text)} | {**template.control}


def protected_spellings(tokens: Collection[str], *, parse_special: bool) -> frozenset[str]:
    """Return the token spellings that stay text in a message.

    chatglm3's `sop` and `eop` always stay text, because ordinary words contain them.
    """
    protected = (text for text in tokens if text.isalpha() or not parse_special)
    return frozenset(protected) - {_TYPED_ON_PURPOSE}


class Renderer:
    """Renders a conversation with one template, and splices in the ids of earlier replies."""

    def __init__(
        self, template: Template, format: Format, added: Mapping[str, int], *, parse_special: bool
    ) -> None:
        """With `parse_special`, a token's spelling in a message becomes that token."""
        self._template, self._format = template, format
        self._recaster = Recaster(template, format)
        self.tokens = markup_tokens(template, format, added)
        self._drops_old_thoughts = True
        self.splicer = Splicer(format, self.tokens)
        self._protected = protected_spellings(self.tokens, parse_special=parse_special)

    def render(
        self,
        messages: Sequence[ChatItem],
        tools: Sequence[ChatItem] = (),
        arguments: Mapping[str, Any] | None = None,
        *,
        keep_thoughts: bool = False,
        written: Mapping[int, Written] | None = None,
        open_reply: bool = True,
    ) -> Sequence[PromptPart]:
        """`messages` are from `read_messages`, and `tools` are declarations.

        `written` has replies to put in the place of messages, by index, where the template allows.
        With `open_reply`, it ends with the start of the assistant's turn.
        """
        inputs = [self._template.source, messages, tools, arguments]
        guard = Guard(self.tokens, self._protected, inputs)
        glue, mark = guard.unused_character(), guard.unused_character()
        declarations, variables = guard.protect(tools), guard.protect(arguments or {})
        splits = self._recaster.splits
        replies = {n: reply for n, reply in (written or {}).items() if not splits(messages[n])}

        def one_pass(spliced: set[int], dropped: set[int]) -> list[Segment]:
            drafts = [
                guard.protect(stub(m, n, replies[n], mark))
                if n in spliced
                else self._protect(m, guard)
                for n, m in enumerate(messages)
            ]
            for index in dropped:
                drafts[index] = with_marked_thought(drafts[index], index, mark)
            drafts, declared = self._recaster.recast(
                drafts, declarations, keep_thoughts=keep_thoughts, blank=guard.character, glue=glue
            )
            text = self._template.text(
                drafts, add_generation_prompt=open_reply, arguments={**variables, "tools": declared}
            )
            *glued, last = text.split(glue)
            return guard.segments("".join([*map(str.rstrip, glued), last]))

        # If the template drops a reply's thought, it renders that reply, as it did in training.
        # Only the output shows which those are, so each wrong guess costs another pass.
        droppable = {n for n, reply in replies.items() if reply.has_thought and not keep_thoughts}
        dropped = self._likely_dropped(messages, droppable)
        spliced = replies.keys() - dropped
        while True:
            segments = one_pass(spliced, dropped)
            places, shown = find_marks(segments, mark)
            if kept := dropped & shown:
                self._drops_old_thoughts = False
                dropped, spliced = dropped - kept, spliced | kept
                continue
            for index in (spliced & droppable) - shown:
                self._drops_old_thoughts = True
                places.pop(index, None)
            parts, done = self.splicer.splice(segments, places, replies, mark)
            if done == spliced:
                return parts
            spliced = done

    def _likely_dropped(self, messages: Sequence[ChatItem], droppable: set[int]) -> set[int]:
        last_user = max((n for n, m in enumerate(messages) if m["role"] == "user"), default=0)
        return {index for index in droppable if index < last_user and self._drops_old_thoughts}

    def _protect(self, message: ChatItem, guard: Guard) -> ChatItem:
        guarded, thought = guard.protect(message), self._format.thought
        if thought and message["role"] == "assistant" and "reasoning_content" not in message:
            # Some clients keep the thought in the content, and templates look for it there.
            inline = rf"\s*{re.escape(thought.open)}.*?{re.escape(thought.close)}"
            if re.match(inline, message["content"], re.DOTALL):
                opened = guard.release(guarded["content"], thought.open)
                guarded["content"] = guard.release(opened, thought.close)
        return guarded
