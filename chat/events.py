"""What a reply is made of."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Content:
    """More of the answer, in whole characters."""

    text: str


@dataclass(frozen=True, kw_only=True)
class Usage:
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """Those of the prompt that were already in the cache."""
    completion_tokens: int = 0
    """Without the stop token."""
    tokens_per_second: float = 0.0
    """Of decoding, from the first token on. 0 if there was no second."""


@dataclass(frozen=True, kw_only=True)
class Reply:
    """The last event of a stream."""

    content: str
    finish_reason: Literal["stop", "length"]
    context_full: bool
    """The length was the context's, not max_tokens."""
    stop_token: int | None
    usage: Usage


Event = Content | Reply
