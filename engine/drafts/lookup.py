"""Guess a reply's next tokens from where its last ones occurred before.

Nothing here reads a clock, so that a seed gives the same batches, and so the same rounding.
"""

from collections.abc import Collection, Sequence
from itertools import takewhile

import numpy as np

from ..tokens import Tokens
from .drafter import Drafter, DraftRequest, Drafts, Guesses

_FIRST_DRAFT = 3
_LEAST_MATCH = 5
_MAX_MATCH = 32


class LookupDrafter(Drafter):
    """Drafts for a reply that is quoting its context."""

    def __init__(self, stop_ids: Collection[int]) -> None:
        self._stop_ids = stop_ids
        self._lookups: dict[int, Lookup] = {}
        self._unjudged: dict[int, Guesses] = {}

    def begin(self, slot: int) -> None:
        self._lookups[slot] = Lookup(self._stop_ids)
        self._unjudged.pop(slot, None)

    def draft(self, requests: Sequence[DraftRequest], replies: int) -> Drafts:
        drafts = {}
        for slot, sequence, limit, _ in requests:
            if draft := self._lookups[slot].draft(sequence, limit):
                drafts[slot], self._unjudged[slot] = draft, Guesses(len(sequence), draft)
        return drafts

    def follow(self, slot: int, sequence: Tokens, kept: range, first_entry: int) -> None:
        if guesses := self._unjudged.pop(slot, None):
            self._lookups[slot].judge(len(guesses.tokens), guesses.right(sequence))


class Lookup:
    """Drafts tokens for one reply. After a miss it needs a longer match, until the next hit."""

    def __init__(self, stop_ids: Collection[int]) -> None:
        self._stop_ids = stop_ids
        self._needed = _LEAST_MATCH
        self._next_search = 0

    def draft(self, sequence: Tokens, limit: int) -> list[int]:
        """Guess up to `limit` next tokens. A longer match gives a longer guess."""
        if len(sequence) < self._next_search or limit < 1:
            return []
        length, end = longest_match(sequence)
        if length < self._needed:
            # A match grows by at most one with each token.
            self._next_search = len(sequence) + self._needed - length
            return []
        guesses = sequence[end : end + min(length - self._needed + _FIRST_DRAFT, limit)]
        return list(takewhile(lambda token: token >= 0 and token not in self._stop_ids, guesses))

    def judge(self, drafted: int, accepted: int) -> None:
        """Ask for a longer match after a poor draft, and for a shorter one after a good one."""
        if 3 * accepted < drafted:
            self._needed = min(self._needed * 2, _MAX_MATCH)
        else:
            self._needed = max(self._needed // 2, _LEAST_MATCH)


def longest_match(sequence: Tokens) -> tuple[int, int]:
    """Return the length of the longest suffix that occurred earlier, and where it last ended."""
    tokens = np.frombuffer(sequence, np.intc)
    lasts = (tokens[:-1] == tokens[-1]).nonzero()[0]
    if not lasts.size:
        return 0, 0
    length = 1
    while length < _MAX_MATCH and length <= lasts[-1]:
        # An index that runs off the start comes round to the end, so it is then dropped.
        longer = lasts[tokens[lasts - length] == tokens[-1 - length]]
        if not longer.size or longer[-1] < length:
            break
        lasts, length = longer, length + 1
    return length, int(lasts[-1]) + 1
