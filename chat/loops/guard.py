"""Decide what is done about a reply's loops.

A thought is steered, and closed at its second loop. What has not been sent is written again from
the loop's second copy. What has been sent can only be steered, or if it is a call, stopped. No stop
token is ever forced, and tokens that were taken back count against no limit.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Literal

from ...engine.tokens import token_array
from ...markup.reply.events import ToolCall
from ..events import Loop
from .detector import LEAST_COPIES, MISCOUNT, LoopDetector, Repetition, ends_sentence
from .escape import LoopPenalty
from .kinds import Cycle
from .ngrams import ORDER
from .wanted import WantedRepetition

Place = Literal["thought", "answer", "call"]
WayBack = Callable[[int], int | None]
"""Takes where a loop begins, and returns how many tokens to keep. None if it has been sent."""

_MOST_ESCAPES = 4
_MOST_RELAPSES, _RELAPSE_TOKENS = 6, 256
_STOP_BIAS = 4.0  # at the end of a sentence, for each loop that the answer has been in


class LoopGuard:
    """Watches one reply, and keeps the record of its loops."""

    def __init__(
        self,
        wanted: WantedRepetition,
        piece: Callable[[int], bytes],
        stop_ids: Collection[int],
        *,
        has_schema: bool,
    ) -> None:
        self._wanted, self._piece, self._stop_ids = wanted, piece, stop_ids
        self._has_schema = has_schema
        self._tokens = token_array()
        self._detector = LoopDetector(wanted)
        self._penalty: LoopPenalty | None = None
        self._is_thinking = self._has_thought = False
        self._relapses = deque[int](maxlen=_MOST_RELAPSES)
        self.loops: list[Loop] = []

    def accept(self, token: int, piece: bytes, *, is_thought: bool) -> bool:
        """Add a token. True means that it is time to call `check`."""
        if self._is_thinking and not is_thought and not self._has_thought:
            # An answer may well repeat its thought. Later thoughts may be part of a cycle.
            self._detector, self._penalty = LoopDetector(self._wanted), None
            self._has_thought = True
        self._is_thinking = is_thought
        self._tokens.append(token)
        if self._penalty:
            if self._penalty.accept(token):
                self._relapses.append(len(self._tokens))
                self._detector.stay_wary()
            self._penalty = self._penalty if self._detector.is_wary else None
        return self._detector.add(token, piece) or self._is_drifting

    def check(self, place: Place, way_back: WayBack) -> Loop | None:
        """Look for a loop, and return what has to be done about it."""
        is_file = place == "call" or self._has_schema
        found = self._detector.find(is_thought=place == "thought", is_file=is_file)
        if found is None and self._is_drifting:
            found = Repetition(ORDER, 0, is_data=False)
        if found is None:
            return None
        self._relapses.clear()
        loop = self._remedy(found, place, way_back)
        self.loops.append(loop)
        self._penalty = penalty = self._penalty or LoopPenalty(self._piece)
        self._detector = self._detector.restarted(len(self._tokens) - loop.token)
        is_prose = place == "answer" and not (is_file or self._detector.in_fence)
        penalty.learn(self._tokens[-max(found.window, found.length) :], is_prose=is_prose)
        del self._tokens[loop.token :]
        penalty.resume(self._tokens[-ORDER:], at_once=loop.action == "went_back")
        return loop

    def cut_short_after(self, repeats: Sequence[ToolCall]) -> None:
        """Record a loop if a limit has ended a run of repeated calls that nobody asked for."""
        text = "".join(call.arguments for call in repeats)
        wanted = self._wanted.copies(text, Cycle.CODE, is_thought=False)
        if len(repeats) + 1 >= LEAST_COPIES and len(repeats) + 1 > MISCOUNT * wanted:
            self.loops.append(Loop(place="call", action="stopped", token=len(self._tokens)))

    def biases(self) -> dict[int, float]:
        """Return what to add to the next token's logits. It is empty unless a loop is recent."""
        if not self._penalty:
            return {}
        biases = self._penalty.biases()
        if self._penalty.is_in_prose and ends_sentence([*map(self._piece, self._tokens[-2:])]):
            biases |= dict.fromkeys(self._stop_ids, _STOP_BIAS * self._count("answer"))
        return biases

    @property
    def has_stopped(self) -> bool:
        return any(loop.action == "stopped" for loop in self.loops)

    @property
    def _is_drifting(self) -> bool:
        """True if the prose after a loop has no one cycle, and yet repeats itself often."""
        at = self._relapses
        return len(at) == _MOST_RELAPSES and at[-1] - at[0] <= _RELAPSE_TOKENS

    def _remedy(self, found: Repetition, place: Place, way_back: WayBack) -> Loop:
        loop = Loop(place=place, action="steered", token=len(self._tokens))
        if self._count(place) >= _MOST_ESCAPES:
            return replace(loop, action="stopped")
        if place == "thought":
            return replace(loop, action="closed") if self._count(place) else loop
        # Data may be meant after all, and a call that had silently lost some would do harm.
        may_go = found.length and not (place == "call" and found.is_data)
        if may_go and (kept := way_back(loop.token - found.length)):
            return replace(loop, action="went_back", token=kept)
        return replace(loop, action="stopped") if place == "call" else loop

    def _count(self, place: Place) -> int:
        return sum(loop.place == place for loop in self.loops)
