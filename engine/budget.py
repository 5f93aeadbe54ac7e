"""Count a reply's reasoning tokens, and end its thought when there are too many."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limit:
    """The most reasoning tokens allowed, and the tokens that end a thought by force."""

    tokens: int | None
    wrap_up: Sequence[int]
    """Text that ends the thought. It counts against the limit, and is left out if too long."""
    closing: Sequence[int]
    closing_again: Sequence[int]
    """The closing for a thought that the model opens after the budget has ended one."""


class Budget:
    """Counts one reply's reasoning tokens, and queues the tokens that close its thought."""

    def __init__(self, limit: Limit | None) -> None:
        self.used = 0
        self.has_closed = False
        self._limit = limit
        self._tokens = math.inf if limit is None or limit.tokens is None else limit.tokens
        self._wrap_up = limit.wrap_up if limit and len(limit.wrap_up) <= self._tokens else ()
        self._forced: deque[tuple[int, bool]] = deque()  # a token, and whether it counts

    @property
    def is_spent(self) -> bool:
        return self.used + len(self._wrap_up) >= self._tokens

    def exhaust(self) -> None:
        """Allow no more tokens of thought, apart from those that end it."""
        if self._limit:
            self._tokens = min(self._tokens, self.used + len(self._wrap_up))

    def count(self) -> None:
        """Count a token of the thought. One past the limit only ends a character, and is free."""
        if not self.is_spent:
            self.used += 1

    def close(self, rest_of_marker: Sequence[int] = ()) -> None:
        """Queue the end of the thought. If the model had begun its marker, only the rest of it."""
        assert self._limit
        wrap_up = () if rest_of_marker or self.has_closed else self._wrap_up
        closing = self._limit.closing_again if self.has_closed else self._limit.closing
        self._forced += [(token, True) for token in wrap_up]
        self._forced += [(token, False) for token in rest_of_marker or closing]
        self.has_closed = True

    def next_forced(self) -> int | None:
        """Take the next of the queued tokens that close the thought, if there is one."""
        if not self._forced:
            return None
        token, counts = self._forced.popleft()
        self.used += counts
        return token
