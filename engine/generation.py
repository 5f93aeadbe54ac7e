"""One reply in progress."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

import numpy as np

from ..native.experts import ExpertReads
from ..native.sampler import Sampler
from ..options.sampling import Sampling
from .scores import Score, log_softmax, score
from .tokens import Tokens
from .vision import PlacedTile

NextTokens = int | np.ndarray | None
"""The token that must come next, a mask of those that may, or None for any."""


class Guide(Protocol):
    """Steers a reply token by token, as a grammar or a thinking budget does."""

    def choose(self) -> NextTokens: ...

    def biases(self) -> Mapping[int, float]:
        """Return what to add to the logits of the next token, if that is not forced."""
        ...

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
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    alternatives: int | None = None
    """If set, each sampled token is scored, with this many of the likeliest in its place."""
    scores: list[Score] = field(default_factory=list)
    prompt_scores: list[Score] | None = None
    """If it is a list, it gains the score of each token of the prompt but the first."""
    tiles: Sequence[PlacedTile] = ()
    """The images in the prompt."""
    snapshots: set[int] = field(default_factory=set)
    """Positions in the prompt at which to save a snapshot, if the cache cannot be trimmed."""
    is_landmark: bool = False
    """True if the last of those snapshots should be kept longer than others."""
    client: object = None
    """Replies that wait take turns by their clients."""
    stem: int | None = None
    """How much of the prompt its conversation's later prompts repeat, if that is not all."""
    prompt_tokens: int = field(init=False)
    cached_tokens: int = 0
    held_tokens: int = 0
    """The most of the prompt that the cache held, even if it could not go back to there."""
    diverged_at: int | None = None
    """Where the prompt parted from the closest conversation in the cache, if it did."""
    going_back_to: int | None = None
    """A guide sets this to have all but so many tokens of the reply sampled again."""
    sampler: Sampler | None = None
    drafted_tokens: int = 0
    """How many guesses were right."""
    expert_reads: ExpertReads = field(default_factory=ExpertReads)
    stop_token: int | None = None
    ending: Ending | None = None
    error: Exception | None = None
    """The cause, if the ending is FAILED."""
    _samples: int = 0
    _begun: float = 0.0
    _first_sampled: float = 0.0
    _last_sampled: float = 0.0

    def __post_init__(self) -> None:
        self.prompt_tokens = len(self.sequence)
        self._biased = np.array(list(self.logit_bias), np.intp)
        self._biases = np.array(list(self.logit_bias.values()), np.float32)

    @property
    def is_scoring_prompt(self) -> bool:
        return self.prompt_scores is not None and len(self.prompt_scores) < self.prompt_tokens - 1

    @property
    def reusable(self) -> Tokens:
        """The tokens to look for in the cache, which holds no logits for those yet to be scored."""
        if self.prompt_scores is not None and self.is_scoring_prompt:
            return self.sequence[: len(self.prompt_scores) + 1]
        return self.sequence

    @property
    def completion_tokens(self) -> int:
        return len(self.sequence) - self.prompt_tokens

    @property
    def tokens(self) -> Tokens:
        return self.sequence[self.prompt_tokens :]

    def position(self, index: int) -> int:
        """Return the position of a token, or of an image's first row."""
        return index - sum(len(t.span) - t.positions for t in self.tiles if t.span.stop <= index)

    def next_tile(self, index: int) -> PlacedTile | None:
        """Return the first one that is not wholly before `index`."""
        return next((tile for tile in self.tiles if tile.span.stop > index), None)

    def begin(self, sampler: Sampler) -> None:
        self.sampler, self._begun = sampler, time.perf_counter()

    def go_back(self, new_sampler: Callable[[Sampling, Tokens], Sampler]) -> None:
        """Drop the tokens that the guide has taken back, from the penalties too."""
        assert self.sampler and self.going_back_to is not None
        del self.sequence[self.prompt_tokens + self.going_back_to :]
        self.sampler.close()
        self.sampler, self.going_back_to = new_sampler(self.sampling, self.sequence), None

    def end(self, ending: Ending, error: Exception | None) -> None:
        self.ending, self.error, self.guide = ending, error, None
        if self.sampler:
            self.sampler.close()
            if not self._samples:
                self._first_sampled = self._last_sampled = time.perf_counter()

    def score_prompt(self, position: int, logits: np.ndarray) -> None:
        """Record the score of the prompt's next token.

        `logits` follow the token at `position`. A reply that was paused reads some twice.
        """
        assert self.prompt_scores is not None
        if position == len(self.prompt_scores) and self.is_scoring_prompt:
            token = self.sequence[position + 1]
            self.prompt_scores.append(score(log_softmax(logits), token, self.alternatives or 0))

    def sample(self, index: int) -> int:
        """Choose the next token from one entry of the last batch, as the guide allows."""
        assert self.sampler
        choice = self.guide.choose() if self.guide else None
        logprobs = None if self.alternatives is None else log_softmax(self.sampler.logits(index))
        if isinstance(choice, int):
            self.sampler.accept(token := choice)
        else:
            if self.logit_bias:
                self.sampler.logits(index)[self._biased] += self._biases
            if self.guide and (biases := self.guide.biases()):
                self.sampler.logits(index)[list(biases)] += list(biases.values())
            token = self.sampler.sample(index, choice)
        if logprobs is not None:
            self.scores.append(score(logprobs, token, self.alternatives or 0))
        self._last_sampled = time.perf_counter()
        self._first_sampled = self._first_sampled or self._last_sampled
        self._samples += 1
        return token

    @property
    def prompt_seconds(self) -> float:
        """The time from leaving the queue to the first token."""
        return self._first_sampled - self._begun

    @property
    def reply_seconds(self) -> float:
        """The time from the first token to the last."""
        return self._last_sampled - self._first_sampled

    @property
    def tokens_per_second(self) -> float:
        return (self._samples - 1) / self.reply_seconds if self.reply_seconds else 0.0
