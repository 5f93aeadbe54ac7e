"""The last event of a stream, which holds the whole reply and its token counts."""

from dataclasses import dataclass
from typing import Any, Literal

from ..markup.messages.reading import call_of
from ..markup.reply.events import Delta, ToolCall


@dataclass(frozen=True, kw_only=True)
class Usage:
    """The token counts and the speed of one reply."""

    prompt_tokens: int = 0
    cached_tokens: int = 0
    """Prompt tokens that were already in the cache."""
    completion_tokens: int = 0
    """Tokens that the model wrote, not counting the stop token."""
    reasoning_tokens: int = 0
    """Completion tokens inside a thought, not counting its markers."""
    drafted_tokens: int = 0
    """Completion tokens that a draft guessed, and that needed no decoding step of their own."""
    tokens_per_second: float = 0.0
    """Decoding speed after the first token. It is 0 for a reply of one token."""
    expert_miss_share: float = 0.0
    """Of the experts that its batches needed, the share that had to be read from the disk."""
    expert_bytes_read: int = 0


_REMEDIES = {
    "steered": "was steered away from that",
    "went_back": "was written again from there",
    "closed": "was closed",
    "stopped": "the reply was stopped",
}


@dataclass(frozen=True, kw_only=True)
class Loop:
    """A loop in a reply, and what was done about it."""

    place: Literal["thought", "answer", "call"]
    """`thought`, `answer` or `call`."""
    action: Literal["steered", "went_back", "closed", "stopped"]
    """`steered`, `closed`, `went_back` or `stopped`."""
    token: int
    """How many tokens of the reply came before that was done."""

    def __str__(self) -> str:
        return f"The {self.place} looped at token {self.token:,}, and {_REMEDIES[self.action]}."


@dataclass(frozen=True, kw_only=True)
class Reply:
    """A whole reply. It is the last event of a stream."""

    content: str
    reasoning_content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: Literal["stop", "length", "tool_calls"]
    context_full: bool
    """True if the reply was cut off by the end of the context, and not by max_tokens."""
    stop_token: int | None
    stop_string: str | None = None
    usage: Usage
    loops: tuple[Loop, ...] = ()

    @property
    def message(self) -> dict[str, Any]:
        """The reply as an OpenAI-style message, to add to the next request's history."""
        content = self.content or (None if self.tool_calls else "")
        message: dict[str, Any] = {"role": "assistant", "content": content}
        if self.reasoning_content:
            message["reasoning_content"] = self.reasoning_content
        if self.tool_calls:
            message["tool_calls"] = [call_of(c.id, c.name, c.arguments) for c in self.tool_calls]
        return message

    def json_fields(self) -> dict[str, Any]:
        names = ("message", "finish_reason", "usage", "loops")
        return {name: getattr(self, name) for name in names}


Event = Delta | Reply
