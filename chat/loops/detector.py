"""Decide when a reply is in a loop."""

import re
from bisect import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from .kinds import DATA_CYCLES, Cycle, cycle_in, drift_in, plain
from .ngrams import ORDER, NgramIndex, symbol_of
from .wanted import WantedRepetition

_CHECK_EVERY = 16
_WARY_TOKENS = 512
_HASTE = 4  # while it is wary, a loop is called so many times sooner
LEAST_COPIES = 4
MISCOUNT = 1.5  # a model that is asked for so many copies may write more, and still end
_NEAR = 32  # tokens from an onset, within which a line or a sentence may begin
_SENTENCE_END = re.compile(r"(?:\n\s*|\D[.!?]|\u3002|\uff01|\uff1f)\Z")


class Repetition(NamedTuple):
    """A loop at the end of a detector's tokens."""

    window: int
    """How many of the last tokens show it."""
    length: int
    """How many can go, so that one copy is left, or as many as are wanted."""
    is_data: bool


def ends_sentence(pieces: Sequence[bytes]) -> bool:
    """True if a line or a sentence may begin after these tokens."""
    return bool(_SENTENCE_END.search(b"".join(pieces).decode(errors="replace")))


class LoopDetector:
    """Watches one thought or answer, in amortised constant time a token.

    Tokens only show that a stretch is stale. Its text is then read, less often the longer it is.
    """

    def __init__(self, wanted: WantedRepetition) -> None:
        self._wanted, self._index = wanted, NgramIndex()
        self._pieces: list[bytes] = []
        self._next_check = _CHECK_EVERY
        self._wary_until = 0
        self._fences: list[int] = []
        """For each ``` so far, how many tokens there were with it."""
        self._backticks = 0

    def restarted(self, dropped: int) -> Self:
        """Return a detector for what follows a loop, whose last `dropped` tokens are gone."""
        detector, kept = type(self)(self._wanted), len(self._pieces) - dropped
        detector._wary_until, detector._fences = _WARY_TOKENS, [0] * bisect(self._fences, kept)
        return detector

    def add(self, token: int, piece: bytes) -> bool:
        """Add a token. True means that it is time to call `find`."""
        self._index.add(symbol_of(token, piece))
        self._pieces.append(piece)
        before = self._backticks
        self._backticks = before + piece.count(b"`") if b"`" in piece else 0
        if before < 3 <= self._backticks and b"``" in b"".join(self._pieces[-2:]):
            self._fences.append(len(self._pieces))
        return len(self._pieces) >= self._next_check

    @property
    def is_wary(self) -> bool:
        """True for a while after a loop. A reply that lasts that out has escaped."""
        return len(self._pieces) < self._wary_until

    def stay_wary(self) -> None:
        """Begin that while anew."""
        self._wary_until = len(self._pieces) + _WARY_TOKENS

    @property
    def _haste(self) -> int:
        return _HASTE if self.is_wary else 1

    @property
    def in_fence(self) -> bool:
        """True inside a block of code."""
        return len(self._fences) % 2 == 1

    def find(self, *, is_thought: bool, is_file: bool) -> Repetition | None:
        """Return the loop that the tokens end in, if they do."""
        least, is_file = Cycle.PROSE.value.answer // self._haste, is_file or self.in_fence
        sizes = self._index.stale_windows(least)
        self._next_check = len(self._pieces) + max([_CHECK_EVERY, *(size // 4 for size in sizes)])
        suspects = [(size, cycle_in) for size in sizes]
        if is_thought or not is_file:
            suspects += [(size, drift_in) for size in self._index.repetitive_windows(least)]
        found = (self._examine(*suspect, is_thought, is_file) for suspect in suspects)
        return next(filter(None, found), None)

    def _examine(
        self, size: int, classify: Callable[[str], Cycle | None], is_thought: bool, is_file: bool
    ) -> Repetition | None:
        text = plain(b"".join(self._pieces[-size:]).decode(errors="ignore"))
        if (cycle := classify(text)) is None:
            return None
        if cycle is Cycle.SHUFFLED_DATA and self.is_wary:
            cycle = Cycle.CODE
        in_thought, in_answer, in_file = (n // self._haste for n in cycle.value)
        if size < (in_thought if is_thought else in_answer):
            return None
        if size < in_file and not is_thought and is_file:
            return None
        quarter = len(text) // 4  # the first may hold whatever came before the cycle
        wanted = self._wanted.copies(text[quarter:], cycle, is_thought=is_thought)
        is_quoted = self._wanted.is_quoted(text[-2 * quarter :], cycle)
        if is_quoted or self._index.copies(size) <= MISCOUNT * wanted:
            return None
        onset = self._index.onset(size, with_drift=not is_file)
        if wanted >= LEAST_COPIES:
            onset = max(onset, self._index.past_copies(wanted) - ORDER + 1)
        began_as_quotation = self._wanted.is_quoted(text[quarter : 2 * quarter], cycle)
        length = 0 if began_as_quotation else len(self._pieces) - self._sentence_start(onset)
        return Repetition(size, length, cycle in DATA_CYCLES)

    def _sentence_start(self, onset: int) -> int:
        near = range(onset, min(onset + _NEAR, len(self._pieces)))
        return next((at for at in near if ends_sentence(self._pieces[at - 2 : at])), onset)
