"""Steer a reply away from the loops that it has been in."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from .ngrams import extended, symbol_of

_GROWTH = 1.5
_HEAD_START = 6  # a reply that is in a loop is as if it had followed it for so many tokens
_RELAPSE = 2  # so many penalised tokens in a row
_LONGEST_RUN = 50  # the penalty is then beyond any logit, and still finite
_LEAVES_PROSE = re.compile(rb"[`{<]|TOOL_CALL")  # code and calls have to repeat their names


class LoopPenalty:
    """Penalises each token that would follow a known loop, and more so the longer it is followed.

    The model so leaves where it is least sure, which is seldom inside a word. This is DRY, but only
    for the loop's own n-grams, across line breaks, and whatever its numbers are.
    """

    def __init__(self, piece: Callable[[int], bytes]) -> None:
        self._piece = piece
        self._followers: defaultdict[int, set[int]] = defaultdict(set)
        self._context = self._run = 0
        self._spares_signs = True
        self._since: defaultdict[int, set[int]] | None = None
        """The followers in the prose that has been written since a loop."""

    @property
    def is_in_prose(self) -> bool:
        return self._since is not None

    def learn(self, loop: Sequence[int], *, is_prose: bool) -> None:
        """Avoid a loop from now on. After one in prose, avoid repeating the new prose too."""
        self._since = self._since or defaultdict(set) if is_prose else None
        context = 0
        for token in loop:
            self._followers[context].add(token)
            context = extended(context, symbol_of(token, self._piece(token)))
        # Without its words a loop is left, and a list or a line of code keeps its punctuation.
        self._spares_signs = any(map(self._is_word, set(loop)))

    def resume(self, last_tokens: Sequence[int], *, at_once: bool) -> None:
        """Go on after these tokens. With `at_once`, the loop's next word is as good as banned."""
        for token in last_tokens:
            self._context = extended(self._context, symbol_of(token, self._piece(token)))
        self._run = _LONGEST_RUN if at_once else _HEAD_START

    def accept(self, token: int) -> bool:
        """Add a token. True if prose has just begun to repeat itself in spite of the penalty."""
        piece = self._piece(token)
        is_followed = token in self._expected() or piece.isdigit()
        self._run = min(self._run + 1, _LONGEST_RUN) if is_followed else 0
        if _LEAVES_PROSE.search(piece):
            self._since = None
        elif self._since is not None:
            self._since[self._context].add(token)
        self._context = extended(self._context, symbol_of(token, piece))
        return self.is_in_prose and self._run == _RELAPSE and not piece.isdigit()

    def biases(self) -> dict[int, float]:
        """Return what to add to the next token's logits."""
        tokens = self._expected()
        avoided = filter(self._is_word, tokens) if self._spares_signs else tokens
        return dict.fromkeys(avoided, -(_GROWTH**self._run))

    def _expected(self) -> set[int]:
        tables = (self._followers, self._since or {})
        return {token for table in tables for token in table.get(self._context, ())}

    def _is_word(self, token: int) -> bool:
        return any(map(str.isalpha, self._piece(token).decode("latin-1")))
