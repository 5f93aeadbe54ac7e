"""One reply in progress."""

import time
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

import numpy as np

from ...native.sampler import Sampler

Choice = int | np.ndarray | None
"""The token that must come next, a mask of those that may, or None for any."""


class Guide(Protocol):
    def choose(self) -> Choice: ...

    def accept(self, token: int) -> bool:
        """Take a token that is no stop token. False ends the reply."""
        ...


class Ending(Enum):
    STOP_TOKEN = auto()
    MAX_TOKENS = auto()
    CONTEXT_FULL = auto()
    GUIDE = auto()
    FAILED = auto()
    CANCELLED = auto()


@dataclass(eq=False, kw_only=True)
class Generation:
    slot: int
    sampler: Sampler
    guide: Guide | None
    max_tokens: int | None
    prompt_tokens: int
    cached_tokens: int
    pending: list[int]
    """Tokens that the model has yet to read."""
    tokens: list[int] = field(default_factory=list)
    """The reply so far, without its stop token."""
    stop_token: int | None = None
    ending: Ending | None = None
    error: Exception | None = None
    """Why it FAILED."""
    _samples: int = 0
    _first_sampled: float = 0.0
    _last_sampled: float = 0.0

    def sample(self, index: int) -> int:
        choice = self.guide.choose() if self.guide else None
        if isinstance(choice, int):
            self.sampler.accept(token := choice)
        else:
            token = self.sampler.sample(index, choice)
        self._last_sampled = time.perf_counter()
        self._first_sampled = self._first_sampled or self._last_sampled
        self._samples += 1
        return token

    @property
    def tokens_per_second(self) -> float:
        elapsed = self._last_sampled - self._first_sampled
        return (self._samples - 1) / elapsed if elapsed else 0.0
