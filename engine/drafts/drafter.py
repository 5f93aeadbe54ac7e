"""The interface between the engine and a source of guesses."""

from collections.abc import Sequence
from typing import NamedTuple

from ..tokens import Tokens

Drafts = dict[int, list[int]]
"""The guesses for each slot that has any."""


class DraftRequest(NamedTuple):
    """A reply that could use guesses. The model has read all of its sequence but the last token."""

    slot: int
    sequence: Tokens
    limit: int
    is_seeded: bool
    """True if its batches must not depend on a clock, since they decide its rounding."""


class Drafter:
    """A source of guesses. This one makes none, and each source overrides what it needs."""

    def begin(self, slot: int) -> None:
        """Note that a new reply has taken this slot."""

    def draft(self, requests: Sequence[DraftRequest], replies: int) -> Drafts:
        """Guess the next tokens of these replies.

        `replies` is how many the batch will hold, with guesses or without.
        """
        return {}

    def note_step(self, size: int, seconds: float) -> None:
        """Note how long the model took over a batch that held no prompt."""

    def follow(self, slot: int, sequence: Tokens, kept: range, first_entry: int) -> None:
        """Note that the model has kept these positions, from that entry of its batch on."""

    # The cache tells of each change, for a source that has a cache of its own.

    def copy(self, source: int, empty_slot: int) -> None: ...

    def trim(self, slot: int, keep: int) -> None: ...

    def wipe(self) -> None: ...

    def save(self, slot: int, span: range) -> bytes | memoryview:
        """Return what should go to the disk beside the model's own state."""
        return b""

    def load(self, slot: int, state: bytes, span: range) -> None: ...


class Guesses(NamedTuple):
    """A draft that waits to be judged."""

    start: int
    tokens: list[int]

    def right(self, sequence: Tokens) -> int:
        """Count the guesses that came true."""
        pairs = zip(self.tokens, written := sequence[self.start :], strict=False)
        misses = (n for n, (guess, token) in enumerate(pairs) if guess != token)
        return next(misses, min(len(self.tokens), len(written)))
