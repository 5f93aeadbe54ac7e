"""One reply in progress."""

import time
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

import numpy as np

from ..native.sampler import Sampler
from ..options.sampling import Sampling
from .cache import Tokens
from .lookup import Lookup

NextTokens = int | np.ndarray | None
"""The token that must come next, a mask of those that may, or None for any."""


class Guide(Protocol):
    """Steers a reply token by token, as a grammar or a thinking budget does."""

    def choose(self) -> NextTokens: ...

    def accept(self, token: int) -> bool:
        """Record a sampled token, never a stop token. Return False to end the reply."""
        ...


class Ending(Enum):
    """Why a reply ended."""

    STOP_TOKEN = auto()
    MAX_TOKENS = auto()
    CONTEXT_FULL = auto()
    GUIDE = auto()
    FAILED = auto()
    CANCELLED = auto()


@dataclass(eq=False, kw_only=True)
class Generation:
    """A reply in progress: its tokens, its settings, and how it ended."""

    sequence: Tokens
    """The prompt, and then the reply so far, without its stop token."""
    sampling: Sampling
    max_tokens: int | None
    guide: Guide | None = None
    snapshots: set[int] = field(default_factory=set)
    """Positions in the prompt at which to save a snapshot, if the cache cannot be trimmed."""
    is_landmark: bool = False
    """True if the last of those snapshots should be kept longer than others."""
    prompt_tokens: int = field(init=False)
    cached_tokens: int = 0
    diverged_at: int | None = None
    """Where the prompt parted from the closest conversation in the cache, if it did."""
    sampler: Sampler | None = None
    lookup: Lookup | None = None
    stop_token: int | None = None
    ending: Ending | None = None
    error: Exception | None = None
    """The cause, if the ending is FAILED."""
    _samples: int = 0
    _first_sampled: float = 0.0
    _last_sampled: float = 0.0

    def __post_init__(self) -> None:
        self.prompt_tokens = len(self.sequence)

    @property
    def completion_tokens(self) -> int:
        return len(self.sequence) - self.prompt_tokens

    @property
    def tokens(self) -> Tokens:
        return self.sequence[self.prompt_tokens :]

    def sample(self, index: int) -> int:
        assert self.sampler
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
