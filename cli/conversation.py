"""A conversation's history, and its replies on the screen."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from ..chat import Chat, Content, Reply, ToolCall
from ..chat.request import ReplyKeywords
from ..markup.messages import Message
from ..markup.pictures import image_part
from ..report import UnsupportedError
from .display import PlainDisplay
from .terminal import Terminal


class Conversation:
    """The messages so far. It asks the model for each reply, and shows it."""

    def __init__(
        self,
        chat: Chat,
        opening: Sequence[Message],
        options: ReplyKeywords,
        new_display: Callable[[], PlainDisplay],
        terminal: Terminal,
    ) -> None:
        self._chat, self._options = chat, options
        self._new_display, self._terminal = new_display, terminal
        self._messages = list(opening)
        self._system = [message for message in opening[:1] if message["role"] == "system"]
        self._attached: list[Any] = []

    def clear(self) -> None:
        self._messages, self._attached = list(self._system), []

    def attach_image(self, url: str) -> None:
        """Show an image with the next question."""
        if not self._chat.sees:
            raise UnsupportedError(
                "This model reads only text.", "If it has a projector, name that with --mmproj."
            )
        self._attached.append(image_part(url))

    def question(self, text: str) -> Message:
        """Return the user's message, with whatever has been attached since the last one."""
        attached, self._attached = self._attached, []
        content = [*attached, {"type": "text", "text": text}] if attached else text
        return {"role": "user", "content": content}

    def answer(self, *news: Message) -> Sequence[ToolCall]:
        """Stream the reply. If Ctrl-C cuts it short, what was shown stays in the history."""
        options = self._options
        if news and news[-1]["role"] == "tool" and options.get("tool_choice") != "none":
            options = options | ReplyKeywords(
                tool_choice="auto"
            )  # or it would have to call for ever
        events = self._chat.stream([*self._messages, *news], **options)
        shown, reply = [], None
        try:
            with closing(self._new_display()) as display, closing(events):
                for event in events:
                    shown += [event.text] if isinstance(event, Content) else []
                    reply = event if isinstance(event, Reply) else None
                    display.show(event)
        finally:
            # A base model has no turns: each text that it is given stands alone.
            if self._chat.has_template and (shown or reply):
                cut = {"role": "assistant", "content": "".join(shown)}
                self._messages += [*news, reply.message if reply else cut]
            elif news and news[-1]["role"] == "tool":
                self._messages += news
        if reply and reply.context_full:
            self._terminal.warning(
                f"The context of {self._chat.context_size:,} tokens is full, so the reply was cut "
                "short. A larger -c makes room."
            )
        return reply.tool_calls if reply else ()

    def drop_calls(self) -> None:
        """Remove the last reply's calls, since a call with no result confuses a model."""
        reply = self._messages[-1]
        self._messages[-1] = {key: value for key, value in reply.items() if key != "tool_calls"}

    def statistics(self) -> str:
        usage = self._chat.last_usage
        used = usage.prompt_tokens + usage.completion_tokens
        kinds = {"reasoning": usage.reasoning_tokens, "drafted": usage.drafted_tokens}
        some = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
        return (
            f"{usage.completion_tokens:,} tokens{some and f' ({some})'}, "
            f"{usage.tokens_per_second:.1f} tokens/s; "
            f"prompt {usage.prompt_tokens:,} ({usage.cached_tokens:,} cached); "
            f"context {used:,} of {self._chat.context_size:,}"
        )
