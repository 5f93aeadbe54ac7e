"""The end of a reply: the parser's events, folded."""

from dataclasses import dataclass
from typing import Any, Literal

from ..markup.reply import Delta, ToolCall


@dataclass(frozen=True, kw_only=True)
class Usage:
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """Those of the prompt that were already in the cache."""
    completion_tokens: int = 0
    """Without the stop token."""
    reasoning_tokens: int = 0
    """Those of the completion inside a thought, without its markers."""
    drafted_tokens: int = 0
    """Those of the completion that lookup guessed, so that they took no step of their own."""
    tokens_per_second: float = 0.0
    """Of decoding, from the first token on. 0 if there was no second."""


@dataclass(frozen=True, kw_only=True)
class Reply:
    """The last event of a stream."""

    content: str
    reasoning_content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: Literal["stop", "length", "tool_calls"]
    context_full: bool
    """The length was the context's, not max_tokens."""
    stop_token: int | None
    stop_string: str | None = None
    usage: Usage

    @property
    def message(self) -> dict[str, Any]:
        """In OpenAI's shape, ready for the next request's history."""
        content = self.content or (None if self.tool_calls else "")
        message: dict[str, Any] = {"role": "assistant", "content": content}
        if self.reasoning_content:
            message["reasoning_content"] = self.reasoning_content
        if self.tool_calls:
            message["tool_calls"] = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": c.arguments},
                }
                for c in self.tool_calls
            ]
        return message


Event = Delta | Reply
