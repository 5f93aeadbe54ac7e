"""A conversation's history, and its replies on the screen."""

from contextlib import closing

from ..chat import Chat, Content, Reply, Sampling
from .terminal import Terminal, write_result


class Conversation:
    def __init__(
        self,
        chat: Chat,
        system: str | None,
        sampling: Sampling,
        max_tokens: int | None,
        terminal: Terminal,
    ) -> None:
        self._chat, self._terminal = chat, terminal
        self._sampling, self._max_tokens = sampling, max_tokens
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self._turns: list[dict[str, str]] = []

    def clear(self) -> None:
        self._turns = []

    def answer(self, text: str) -> None:
        """Stream the reply. If Ctrl-C cuts it short, what was shown stays in the history."""
        question = {"role": "user", "content": text}
        messages = [*self._opening, *self._turns, question]
        events = self._chat.stream(messages, sampling=self._sampling, max_tokens=self._max_tokens)
        shown, reply = "", None
        try:
            with closing(events):
                for event in events:
                    match event:
                        case Content():
                            shown += event.text
                            write_result(event.text)
                        case Reply():
                            reply = event
        finally:
            if shown or reply:
                # A base model has no turns: each text that it is given stands alone.
                if self._chat.has_template:
                    self._turns += [question, {"role": "assistant", "content": shown}]
                write_result("" if shown.endswith("\n") else "\n")
        if reply and reply.context_full:
            self._terminal.warning(
                f"The context of {self._chat.context_size:,} tokens is full, so the reply was cut "
                "short. A larger -c makes room."
            )

    def statistics(self) -> str:
        usage = self._chat.last_usage
        used = usage.prompt_tokens + usage.completion_tokens
        return (
            f"{usage.completion_tokens:,} tokens, {usage.tokens_per_second:.1f} tokens/s; "
            f"prompt {usage.prompt_tokens:,} ({usage.cached_tokens:,} cached); "
            f"context {used:,} of {self._chat.context_size:,}"
        )
