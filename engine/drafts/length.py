"""Choose a draft's length from how often guesses are right, and from what they cost."""

import statistics
from collections import deque

# What is left of a verdict's weight after each later one. Probes are rare, so they forget faster.
_MEMORY, _PROBE_MEMORY = 0.95, 0.8
_SHORTEST_REST, _LONGEST_REST = 4, 64
_PRIOR_WEIGHT = 2
USUAL_RATE, HOPELESS_RATE, BEST_RATE = 0.75, 0.15, 0.9
_HOPE = 0.7  # an untried size is taken to be this cheap, against the trend, so that it is tried
_SAMPLES_NEEDED, _SAMPLES_KEPT = 2, 5
_LIFETIME = 512  # steps, after which the context has grown and the times are measured again
# As shares of a step with no guess, for a reply whose batches must not depend on a clock.
_USUAL_CHECK, _USUAL_PASS = 0.35, 0.1


class Acceptance:
    """How likely one reply's next guess is to be right."""

    def __init__(self, prior: float = USUAL_RATE) -> None:
        self._right, self._judged = prior * _PRIOR_WEIGHT, float(_PRIOR_WEIGHT)
        self._rest, self._next_probe = _SHORTEST_REST, 0

    @property
    def rate(self) -> float:
        return self._right / self._judged

    def judge(self, guessed: int, right: int) -> None:
        """Count how a draft did. The guesses after a wrong one say nothing."""
        for verdict in ([True] * right + [False])[:guessed]:
            self._add(verdict, _MEMORY)

    def judge_probe(self, position: int, is_right: bool) -> None:
        """Count how a probe did, and set when the next one is due."""
        self._add(is_right, _PROBE_MEMORY)
        rest = self._rest // 2 if is_right else self._rest * 2
        self._rest = min(max(rest, _SHORTEST_REST), _LONGEST_REST)
        self._next_probe = position + self._rest

    def is_probe_due(self, position: int) -> bool:
        """True if it is time for a probe.

        While drafts do not pay, a lone guess is judged now and then, outside the batch.
        """
        return position >= self._next_probe

    def _add(self, verdict: bool, memory: float) -> None:
        self._right = self._right * memory + verdict
        self._judged = self._judged * memory + 1


class StepTimes:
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
        """Return the cost of each length from 0."""
        known = {n: min(s) for n, s in self._steps.items() if len(s) >= _SAMPLES_NEEDED}
        if (plain := known.get(replies)) is None:
            return [1.0]
        steps, slope = [plain], 0.0
        for length in range(1, limit + 1):
            if step := known.get(replies * (1 + length)):
                slope = max(step - plain, 0) / length
            steps.append(step or steps[-1] + _HOPE * slope)
        one_pass = statistics.median(self._passes)
        return [step + length * one_pass for length, step in enumerate(steps)]


def usual_costs(limit: int) -> list[float]:
    """Return the assumed cost of each length from 0, for a reply that may read no clock."""
    return [1 + length * (_USUAL_CHECK + _USUAL_PASS) for length in range(limit + 1)]


def best_length(rate: float, costs: list[float]) -> int:
    """Return the length that gives the most tokens for its cost."""
    speeds, tokens = [], 0.0
    for length, cost in enumerate(costs):
        tokens += rate**length
        speeds.append(tokens / cost)
    return speeds.index(max(speeds))
