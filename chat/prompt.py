"""Turn messages into token ids. The model's earlier replies keep the ids that it sampled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from ..engine import require_room
from ..engine.tokenizer import Tokenizer
from ..engine.tokens import Tokens, shared_length, token_array
from ..engine.vision import PlacedTile, place_tiles
from ..markup.history.prompt import Renderer
from ..markup.history.splice import SampledReply
from ..markup.history.steps import prepare
from ..markup.messages.pictures import Picture, See
from ..markup.messages.reading import ChatItem, Message, Prefill, read_messages
from ..report import GlmtoolError, InputError, UnsupportedError
from .abandoned import AbandonedCalls
from .divergence import message_at
from .events import Reply
from .memory import HistoryKey, ReplyMemory
from .reply_store import ReplyStore
from .request import Request
from .tool_order import ToolOrder


@dataclass(frozen=True)
class Prompt:
    """A prompt's token ids, and the messages that they came from."""

    ids: Tokens
    messages: Sequence[ChatItem] = ()
    conversation: HistoryKey | None = None
    """The key under which the reply to this prompt will be remembered."""
    prefill: Prefill | None = None
    tiles: Sequence[PlacedTile] = ()
    prefix_length: int = 0
    """How many tokens were put before a text that has no template."""


class Prompter:
    """Builds prompts, and remembers replies so that later prompts reuse their ids."""

    def __init__(
        self,
        renderer: Renderer | None,
        tokenizer: Tokenizer,
        context_size: int,
        store: ReplyStore | None,
        see: See | None,
    ) -> None:
        """If `renderer` is None, the messages are joined into a text to continue."""
        self._renderer, self._tokenizer, self._context_size = renderer, tokenizer, context_size
        self._memory, self._tool_order = ReplyMemory(store), ToolOrder(store)
        self._see = see if renderer else None
        self.abandoned = AbandonedCalls()

    def from_messages(
        self,
        history: Sequence[Message],
        tools: list[ChatItem],
        request: Request,
        room: int | None = None,
    ) -> Prompt:
        """Build a conversation's prompt, of fewer tokens than `room` or than the context holds."""
        room, renderer = room or self._context_size, self._renderer
        see = self._see and cache(self._see)
        history = self.abandoned.removed_from(history)
        continued = renderer.format if renderer and request.continues else None
        messages, prefill = prepare(history, see, request.system, continued)
        if renderer is None:
            if tools or any("tool_calls" in message for message in messages):
                raise UnsupportedError(
                    "The model has no chat template, so it cannot take tools.",
                    "Give it one with --chat-template-file.",
                )
            return self.from_text("\n\n".join(message["content"] for message in messages), room)
        tools = self._tool_order.settled(tools)
        if effort := request.thinking.effort:
            thinking = replace(request.thinking, effort=renderer.efforts.nearest(effort))
            request = replace(request, thinking=thinking)
        written, conversation = self._memory.recall(messages, tools)
        parts = renderer.render(
            messages,
            tools,
            request.variables,
            keep_thoughts=request.thinking.preserve,
            written=written,
            prefill=prefill,
        )
        # As in transformers, a BOS is the template's to write. Adding one here could double it.
        ids = self._tokenizer.encode_prompt(parts, room)
        if ids[-1] < 0:
            raise InputError("The prompt ends with an image, so there is nothing to continue.")
        tiles = place_tiles(ids, [part for part in parts if isinstance(part, Picture)])
        return Prompt(ids, messages, None if prefill else conversation, prefill, tiles)

    def from_text(
        self, text: str, room: int | None = None, *, parse_special: bool | None = None
    ) -> Prompt:
        """Build the prompt of a text to continue, with no template."""
        room = room or self._context_size
        prefix = token_array(self._tokenizer.text_prefix)
        ids = self._tokenizer.encode_prompt(self._tokenizer.raw_segments(text, parse_special), room)
        prefix = token_array() if ids[: len(prefix)] == prefix else prefix
        require_room(len(prefix) + len(ids), room)
        return Prompt(prefix + ids, prefix_length=len(prefix))

    def from_ids(self, ids: Sequence[int]) -> Prompt:
        """Check a client's token ids, and use them as they are."""
        require_room(len(ids), self._context_size)
        self._tokenizer.require_known(ids)
        return Prompt(token_array(ids))

    def remember(self, prompt: Prompt, sampled: Tokens, reply: Reply) -> None:
        """Keep a reply's sampled ids for the prompts that will carry it back."""
        if self._renderer is None or prompt.conversation is None:
            return
        if (opening := self._renderer.splicer.opening(prompt.ids)) is not None:
            written = SampledReply(token_array(opening) + sampled, bool(reply.reasoning_content))
            self._memory.remember(prompt.conversation, read_messages([reply.message])[0], written)

    def preamble_length(self, prompt: Prompt, tools: list[ChatItem], request: Request) -> int:
        """Count the tokens of the system prompt and tools, which other conversations share."""
        system = [message for message in prompt.messages[:1] if message["role"] == "system"]
        if not (system or tools) or self._renderer is None:
            return 0
        try:
            opening = [*system, {"role": "user", "content": "§"}]
            other = self.from_messages(opening, tools, replace(request, continues=False))
        except GlmtoolError:
            return 0
        return shared_length(prompt.ids, other.ids)

    def describe_place(self, prompt: Prompt, position: int) -> str:
        """Name the message in which a token of the prompt lies, for the log."""
        if self._renderer is None or not prompt.messages:
            return "the prompt"
        before, after = map(self._tokenizer.spell, (prompt.ids[:position], prompt.ids[position:]))
        frames = self._renderer.splicer.frames.values()
        return message_at(before + after, len(before), prompt.messages, frames)
