"""The interface between the engine and a source of guesses."""

from collections.abc import Sequence
from typing import NamedTuple

from ..tokens import Tokens

Drafts = dict[int, list[int]]
"""The guesses for each slot that has any."""


class Wish(NamedTuple):
    """A reply that could use guesses. The model has read all of its sequence but the last token."""

    slot: int
    sequence: Tokens
    limit: int
    is_seeded: bool
    """True if its batches must not depend on a clock, since they decide its rounding."""


class Drafter:
    """A source of guesses. This one makes none, and each source overrides what it needs."""

    def begin(self, slot: int) -> None:
        """A reply has taken this slot."""

    def draft(self, wishes: Sequence[Wish], replies: int) -> Drafts:
        """`replies` is how many the batch will hold, with guesses or without."""
        return {}

    def note_step(self, size: int, seconds: float) -> None:
        """The model took this long over a batch that held no prompt."""

    def follow(self, slot: int, sequence: Tokens, kept: range, first_entry: int) -> None:
        """The model has read and kept these positions, which began at that entry of its batch."""

    # The cache tells of each change, for a source that has a cache of its own.

    def copy(self, source: int, empty_slot: int) -> None: ...

    def trim(self, slot: int, keep: int) -> None: ...

    def wipe(self) -> None: ...

    def save(self, slot: int, span: range) -> bytes | memoryview:
        """Return what should go to the disk beside the model's own state."""
        return b""

    def load(self, slot: int, state: bytes, span: range) -> None: ...


class InTurn(Drafter):
    """Gives each reply the guesses of the first source that has any. The last one may be stored."""

    def __init__(self, *sources: Drafter) -> None:
        self._sources = sources

    def begin(self, slot: int) -> None:
        for source in self._sources:
            source.begin(slot)

    def draft(self, wishes: Sequence[Wish], replies: int) -> Drafts:
        drafts: Drafts = {}
        for source in self._sources:
            drafts |= source.draft([wish for wish in wishes if wish.slot not in drafts], replies)
        return drafts

    def note_step(self, size: int, seconds: float) -> None:
        for source in self._sources:
            source.note_step(size, seconds)

    def follow(self, slot: int, sequence: Tokens, kept: range, first_entry: int) -> None:
        for source in self._sources:
            source.follow(slot, sequence, kept, first_entry)

    def copy(self, source: int, empty_slot: int) -> None:
        for each in self._sources:
            each.copy(source, empty_slot)

    def trim(self, slot: int, keep: int) -> None:
        for source in self._sources:
            source.trim(slot, keep)

    def wipe(self) -> None:
        for source in self._sources:
            source.wipe()

    def save(self, slot: int, span: range) -> bytes | memoryview:
        return self._sources[-1].save(slot, span)

    def load(self, slot: int, state: bytes, span: range) -> None:
        self._sources[-1].load(slot, state, span)


class Guesses(NamedTuple):
    """A draft that waits to be judged."""

    start: int
    tokens: list[int]

    def right(self, sequence: Tokens) -> int:
        """Count the guesses that came true."""
        pairs = zip(self.tokens, written := sequence[self.start :], strict=False)
        misses = (n for n, (guess, token) in enumerate(pairs) if guess != token)
        return next(misses, min(len(self.tokens), len(written)))
