"""A conversation's history, and its replies on the screen."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

from ..chat import Chat, Content, Reply, ToolCall
from ..chat.keywords import ReplyOptions
from ..chat.request import ReplyKeywords
from ..markup.messages.pictures import image_part
from ..markup.messages.reading import Message
from ..report import OptionError, UnsupportedError, human_size
from .display import PlainDisplay
from .saved import Saved
from .saving import ConversationSaver
from .terminal import Terminal


class Conversation:
    """The messages so far. It asks the model for each reply, shows it, and saves them all."""

    def __init__(
        self,
        chat: Chat,
        opening: Saved,
        options: ReplyKeywords,
        new_display: Callable[[], PlainDisplay],
        terminal: Terminal,
        saver: ConversationSaver,
    ) -> None:
        self._chat, self._opening, self.options = chat, opening, options
        self._new_display, self._terminal, self.saver = new_display, terminal, saver
        self._has_answered = False
        self.was_cut_short = False
        """True if the last reply filled the context."""
        self.start_from(opening.messages)

    def start_from(self, messages: Sequence[Message]) -> None:
        self.system: Sequence[Message] = [
            message for message in messages[:1] if message["role"] == "system"
        ]
        self.messages = list(messages[len(self.system) :])
        self._dropped = 0
        """The model no longer sees so many of the first messages. They are still saved."""
        self._images: list[Any] = []
        self._texts: list[str] = []

    def attach_image(self, url: str) -> None:
        """Show an image with the next question."""
        if not self._chat.sees:
            raise UnsupportedError(
                "This model reads only text.", "If it has a projector, name that with --mmproj."
            )
        self._images.append(image_part(url))

    def attach_text(self, text: str) -> None:
        self._texts.append(text)

    def question(self, text: str) -> Message:
        """Return the user's message, with whatever has been attached since the last one."""
        images, text = self._images, "\n\n".join([*self._texts, text] if text else self._texts)
        self._images, self._texts = [], []
        content = [*images, {"type": "text", "text": text}] if images else text
        return {"role": "user", "content": content}

    def answer(self, *news: Message) -> Sequence[ToolCall]:
        """Stream the reply. If Ctrl-C cuts it short, what was shown stays in the history."""
        return self._answer_after(len(self.messages), news)

    def answer_again(self) -> Sequence[ToolCall]:
        """Write the last reply again. It stays if no new one comes."""
        if not self.messages:
            raise OptionError("There is no reply to write again.")
        has_reply = self.messages[-1]["role"] == "assistant"
        return self._answer_after(len(self.messages) - has_reply, ())

    def undo(self) -> None:
        """Take back the last question, with all that followed it."""
        if not (starts := self._turn_starts()):
            raise OptionError("There is nothing to undo.")
        del self.messages[starts[-1] :]
        self._dropped = min(self._dropped, len(self.messages))
        self.save()

    def oldest_turns(self, *, has_new_question: bool) -> int:
        """How many turns to drop for room: half of them, so that the cache is seldom lost."""
        seen = sum(start >= self._dropped for start in self._turn_starts())
        return (seen + has_new_question) // 2

    def drop_turns(self, count: int) -> None:
        starts = [start for start in self._turn_starts() if start >= self._dropped]
        self._dropped = [*starts, len(self.messages)][count]

    def drop_calls(self) -> None:
        """Remove the last reply's calls, since a call with no result confuses a model."""
        reply = self.messages[-1]
        self.messages[-1] = {key: value for key, value in reply.items() if key != "tool_calls"}
        self.save()

    @property
    def saved(self) -> Saved:
        messages, tools = [*self.system, *self.messages], self.options.get("tools", ())
        return replace(self._opening, messages=messages, tools=tools)

    def save(self) -> None:
        self.saver.save(self.saved)

    def statistics(self) -> str:
        usage = self._chat.last_usage
        used = usage.prompt_tokens + usage.completion_tokens
        kinds = {"reasoning": usage.reasoning_tokens, "drafted": usage.drafted_tokens}
        some = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
        read = f"{usage.expert_miss_share:.0%} of experts ({human_size(usage.expert_bytes_read)})"
        return (
            f"{usage.completion_tokens:,} tokens{some and f' ({some})'}, "
            f"{usage.tokens_per_second:.1f} tokens/s; "
            f"prompt {usage.prompt_tokens:,} ({usage.cached_tokens:,} cached); "
            f"context {used:,} of {self._chat.context_size:,}"
            f"{f'; {read} read from the disk' * bool(usage.expert_bytes_read)}"
        )

    def _turn_starts(self) -> list[int]:
        return [at for at, message in enumerate(self.messages) if message["role"] == "user"]

    def _answer_after(self, kept: int, news: Sequence[Message]) -> Sequence[ToolCall]:
        history, options = [*self.messages[:kept], *news], self.options
        has_results = bool(history) and history[-1]["role"] == "tool"
        if has_results and self._has_answered and options.get("tool_choice") != "none":
            options = options | ReplyKeywords(tool_choice="auto")  # or it would call for ever
        if self._has_answered and not self._chat.has_template:
            self._dropped = len(history) - 1  # a base model continues each text alone
        events = self._chat.stream(
            [*self.system, *history[self._dropped :]], **cast(ReplyOptions, options)
        )
        shown, reply = [], None
        try:
            with closing(self._new_display()) as display, closing(events):
                for event in events:
                    shown += [event.text] if isinstance(event, Content) else []
                    reply = event if isinstance(event, Reply) else None
                    display.show(event)
        finally:
            if shown or reply:
                cut = {"role": "assistant", "content": "".join(shown)}
                self.messages = [*history, reply.message if reply else cut]
                self._has_answered = True
                self.save()
            elif news and has_results:
                self.messages = history
        self.was_cut_short = bool(reply and reply.context_full)
        if self.was_cut_short:
            self._terminal.warning(
                f"The context of {self._chat.context_size:,} tokens is full, so the reply was cut "
                "short. A larger -c makes room."
            )
        return reply.tool_calls if reply else ()
