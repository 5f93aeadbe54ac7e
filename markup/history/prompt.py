"""Render messages and tools as the segments of a prompt."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ...report import GlmtoolError
from ..formats.syntax import Format, looks_like_marker
from ..messages.pictures import PICTURES, ImageMarks
from ..messages.reading import ChatItem, Prefill
from ..templates.abilities import Abilities
from ..templates.effort import Efforts
from ..templates.guard import Guard, Segment
from ..templates.template import Template, TemplateError
from .prefill import appended
from .reshaping import last_user_index
from .splice import PromptPart, SampledReply, Splicer, find_marks, stub, with_marked_thought
from .steps import rewrite
from .target import FALLBACK_LEVELS, FallbackLevel, Target

_TYPED_ON_PURPOSE = "/nothink"
_NO_QUESTION = {"role": "user", "content": ""}


def markup_tokens(template: Template, format: Format, added: Mapping[str, int]) -> dict[str, int]:
    """Return the tokens that structure a conversation. Other added tokens are ordinary words."""
    sources = template.sources

    def is_markup(text: str) -> bool:
        used = text in format.markers or text in sources or text.startswith("<|")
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
        self,
        template: Template,
        format: Format,
        added: Mapping[str, int],
        *,
        parse_special: bool,
        on_refusal: Callable[[TemplateError], None] | None = None,
    ) -> None:
        """With `parse_special`, a token's spelling in a message becomes that token.

        With `on_refusal`, what the template refuses is given to it again in a plainer form. If that
        renders, `on_refusal` gets the first error.
        """
        self._template, self.format, self._on_refusal = template, format, on_refusal
        self._can = Abilities(template)
        self.efforts = Efforts(self._can, format)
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
        written: Mapping[int, SampledReply] | None = None,
        open_reply: bool = True,
        prefill: Prefill | None = None,
    ) -> Sequence[PromptPart]:
        """Render checked messages, and the declarations of tools, as the parts of a prompt.

        `written` has replies to put in the place of messages, by index, where the template allows.
        With `open_reply`, it ends with the start of the assistant's turn. With `prefill`, it ends
        with that text of the last message.
        """
        texts = [{**message, PICTURES: None} for message in messages]
        inputs = [self._template.sources, texts, tools, arguments]
        guard = Guard(self.tokens, self._protected, inputs)
        glue, mark, end, picture = (guard.unused_character() for _ in range(4))
        has_pictures = any(PICTURES in message for message in messages)
        images = ImageMarks(picture, self._can.image_placeholder if has_pictures else None)
        messages = list(map(images.marked, messages))
        declarations, variables = guard.protect(tools), guard.protect(arguments or {})
        target = Target(self._can, self.format, keep_thoughts, blank=guard.character, glue=glue)
        replies = {n: r for n, r in (written or {}).items() if not target.must_render(messages[n])}
        if prefill:
            replies.pop(len(messages) - 1, None)

        def text_of(drafts: list[ChatItem], level: FallbackLevel, *, open_reply: bool) -> str:
            drafts, declared = rewrite(drafts, declarations, replace(target, level=level))
            given = {**variables, "tools": declared}
            drafts = list(map(images.as_parts, drafts))
            text = self._template.text(drafts, add_generation_prompt=open_reply, arguments=given)
            return images.without_placeholders(text)

        def prompt_of(drafts: list[ChatItem], level: FallbackLevel) -> str:
            if not prefill:
                return text_of(drafts, level, open_reply=open_reply)
            *history, last = drafts
            begun = last[prefill.field]
            marked = [*history, {**last, prefill.field: begun + end}]
            text, is_shown, _ = text_of(marked, level, open_reply=False).partition(end)
            if is_shown:
                return text
            text = text_of(history or [_NO_QUESTION], level, open_reply=True)
            return appended(text, begun, prefill, self.format)

        def one_pass(spliced: set[int], dropped: set[int]) -> list[Segment]:
            drafts = [
                guard.protect(stub(m, n, replies[n], mark))
                if n in spliced
                else self._protect(m, guard)
                for n, m in enumerate(messages)
            ]
            for index in dropped:
                drafts[index] = with_marked_thought(drafts[index], index, mark)
            *glued, last = self._first_accepted(partial(prompt_of, drafts)).split(glue)
            return guard.segments("".join([*map(str.rstrip, glued), last]))

        # If the template drops a reply's thought, it renders that reply, as it did in training.
        # Only the output shows which those are, so each wrong guess costs another pass.
        droppable = {n for n, reply in replies.items() if reply.has_thought and not keep_thoughts}
        last_user = last_user_index(messages)
        dropped = {n for n in droppable if n < last_user and self._drops_old_thoughts}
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
                return [q for p in parts for q in (images.split(p) if isinstance(p, str) else [p])]
            spliced = done

    def _first_accepted(self, render: Callable[[FallbackLevel], str]) -> str:
        try:
            return render(FALLBACK_LEVELS[0])
        except TemplateError as refusal:
            if self._on_refusal is None or refusal.kind in ("limit", "syntax"):
                raise
            for level in FALLBACK_LEVELS[1:]:
                with suppress(GlmtoolError):
                    text = render(level)
                    self._on_refusal(refusal)
                    return text
            raise

    def _protect(self, message: ChatItem, guard: Guard) -> ChatItem:
        guarded, thought = guard.protect(message), self.format.thought
        if thought and message["role"] == "assistant" and "reasoning_content" not in message:
            # Some clients keep the thought in the content, and templates look for it there.
            inline = rf"\s*{re.escape(thought.open)}.*?{re.escape(thought.close)}"
            if re.match(inline, message["content"], re.DOTALL):
                opened = guard.release(guarded["content"], thought.open)
                guarded["content"] = guard.release(opened, thought.close)
        return guarded
