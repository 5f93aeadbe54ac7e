"""Choose a draft's length from how often guesses are right, and from what they cost."""

import statistics
from collections import deque

_MEMORY = 0.95  # what is left of a verdict's weight after each later one
_LONGEST_REST = 64
_SAMPLES_NEEDED, _SAMPLES_KEPT = 2, 5
_LIFETIME = 512  # steps, after which the context has grown and the times are measured again
# As shares of a step with no guess, for a reply whose batches must not depend on a clock.
_USUAL_CHECK, _USUAL_PASS = 0.35, 0.1


class Acceptance:
    """How likely one reply's next guess is to be right."""

    def __init__(self) -> None:
        self._right, self._judged = 1.5, 2.0
        self._rest = self._next_probe = 0

    @property
    def rate(self) -> float:
        return self._right / self._judged

    def judge(self, guessed: int, right: int) -> None:
        """The guesses after a wrong one say nothing."""
        for verdict in ([True] * right + [False])[:guessed]:
            self._right = self._right * _MEMORY + verdict
            self._judged = self._judged * _MEMORY + 1
        self._rest = 0 if right else min(2 * self._rest + 1, _LONGEST_REST)

    def is_probe_due(self, position: int) -> bool:
        """While drafts do not pay, a lone guess is judged now and then, outside the batch."""
        if is_due := position >= self._next_probe:
            self._next_probe = position + self._rest
        return is_due


class Costs:
    """The time of the model's step by the size of its batch, and of one pass of the drafter."""

    def __init__(self) -> None:
        self._steps: dict[int, deque[float]] = {}
        self._passes: deque[float] = deque([0.0], 2 * _SAMPLES_KEPT)
        self._age = 0

    def note_step(self, size: int, seconds: float) -> None:
        self._age += 1
        if self._age > _LIFETIME:
            self._steps, self._age = {}, 0
        self._steps.setdefault(size, deque(maxlen=_SAMPLES_KEPT)).append(seconds)

    def note_pass(self, seconds: float) -> None:
        self._passes.append(seconds)

    def measured(self, replies: int, limit: int) -> list[float]:
        """The cost of each length from 0. One never tried is taken to be free, so that it is."""
        known = {n: min(s) for n, s in self._steps.items() if len(s) >= _SAMPLES_NEEDED}
        if replies not in known:
            return [1.0]
        step, one_pass, costs = known[replies], statistics.median(self._passes), []
        for length in range(limit + 1):
            step = known.get(replies * (1 + length), step)
            costs.append(step + length * one_pass)
        return costs


def usual_costs(limit: int) -> list[float]:
    return [1 + length * (_USUAL_CHECK + _USUAL_PASS) for length in range(limit + 1)]


def best_length(rate: float, costs: list[float]) -> int:
    """Return the length that gives the most tokens for its cost."""
    speeds, tokens = [], 0.0
    for length, cost in enumerate(costs):
        tokens += rate**length
        speeds.append(tokens / cost)
    return speeds.index(max(speeds))
