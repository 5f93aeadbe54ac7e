"""Turn messages into token ids. The model's earlier replies keep the ids that it sampled."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..engine import require_room
from ..engine.cache import Tokens, shared_length, token_array
from ..engine.tokenizer import Tokenizer
from ..markup.history import ChatItem
from ..markup.messages import read_messages
from ..markup.prompt import Renderer
from ..markup.splice import Written
from ..report import GlmtoolError, OptionError, UnsupportedError
from .abandoned import AbandonedCalls
from .divergence import message_at
from .events import Reply
from .memory import HistoryKey, ReplyMemory
from .request import Request


@dataclass(frozen=True)
class Prompt:
    """A prompt's token ids, and the messages that they came from."""

    ids: Tokens
    messages: Sequence[ChatItem] = ()
    conversation: HistoryKey | None = None
    """The key under which the reply to this prompt will be remembered."""


class Prompter:
    """Builds prompts, and remembers replies so that later prompts reuse their ids."""

    def __init__(self, renderer: Renderer | None, tokenizer: Tokenizer, context_size: int) -> None:
        """If `renderer` is None, the messages are joined into a text to continue."""
        self._renderer, self._tokenizer, self._context_size = renderer, tokenizer, context_size
        self._memory = ReplyMemory()
        self.abandoned = AbandonedCalls()

    def from_messages(
        self,
        messages: list[ChatItem],
        tools: list[ChatItem],
        request: Request,
        room: int | None = None,
    ) -> Prompt:
        """`room` is the most tokens allowed. By default it is the context's size."""
        room = room or self._context_size
        if self._renderer is None:
            if tools or any("tool_calls" in message for message in messages):
                raise UnsupportedError(
                    "The model has no chat template, so it cannot take tools.",
                    "Give it one with --chat-template-file.",
                )
            return self.from_text("\n\n".join(message["content"] for message in messages), room)
        written, conversation = self._memory.recall(messages, tools)
        parts = self._renderer.render(
            messages,
            tools,
            request.variables,
            keep_thoughts=request.thinking.preserve,
            written=written,
        )
        # As in transformers, a BOS is the template's to write. Adding one here could double it.
        ids = self._tokenizer.encode_prompt(parts, room)
        return Prompt(ids, messages, conversation)

    def from_text(self, text: str, room: int | None = None) -> Prompt:
        room = room or self._context_size
        prefix = token_array(self._tokenizer.text_prefix)
        ids = self._tokenizer.encode_prompt(self._tokenizer.raw_segments(text), room)
        ids = ids if ids[: len(prefix)] == prefix else prefix + ids
        require_room(len(ids), room)
        return Prompt(ids)

    def from_ids(self, ids: Sequence[int]) -> Prompt:
        require_room(len(ids), self._context_size)
        if not 0 <= min(ids) <= max(ids) < self._tokenizer.size:
            raise OptionError(f"A token's id must be between 0 and {self._tokenizer.size - 1:,}.")
        return Prompt(token_array(ids))

    def remember(self, prompt: Prompt, sampled: Tokens, reply: Reply) -> None:
        if self._renderer is None or prompt.conversation is None:
            return
        if (opening := self._renderer.splicer.opening(prompt.ids)) is not None:
            written = Written(token_array(opening) + sampled, bool(reply.reasoning_content))
            self._memory.remember(prompt.conversation, read_messages([reply.message])[0], written)

    def preamble_length(self, prompt: Prompt, tools: list[ChatItem], request: Request) -> int:
        """Count the tokens of the system prompt and tools, which other conversations share."""
        system = [message for message in prompt.messages[:1] if message["role"] == "system"]
        if not (system or tools) or self._renderer is None:
            return 0
        try:
            other = self.from_messages([*system, {"role": "user", "content": "§"}], tools, request)
        except GlmtoolError:
            return 0
        return shared_length(prompt.ids, other.ids)

    def describe_place(self, prompt: Prompt, position: int) -> str:
        if self._renderer is None or not prompt.messages:
            return "the prompt"
        before, after = map(self._tokenizer.spell, (prompt.ids[:position], prompt.ids[position:]))
        frames = self._renderer.splicer.frames.values()
        return message_at(before + after, len(before), prompt.messages, frames)
