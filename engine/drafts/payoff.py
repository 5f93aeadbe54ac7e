"""Stop drafting while wrong guesses cost more reads from the disk than right ones save.

A request with a seed gets no drafts there, since this choice reads the clock.
"""

_MEMORY = 0.8  # what is left of a step's weight after each later one
_SHORTEST_REST, _LONGEST_REST = 16, 512
_PLAIN_STEPS = 4


class Payoff:
    """Compares the time of steps that held guesses with that of plain ones."""

    def __init__(self) -> None:
        self._plain_seconds = self._plain_tokens = self._saved = 0.0
        self._rest, self._next_rest = _PLAIN_STEPS, _SHORTEST_REST

    @property
    def allows_drafts(self) -> bool:
        return not self._rest

    def note_step(self, seconds: float, tokens: int, *, has_guesses: bool) -> None:
        """Count a step that held no prompt, and the tokens that it gave."""
        if not has_guesses:
            self._plain_seconds = self._plain_seconds * _MEMORY + seconds
            self._plain_tokens = self._plain_tokens * _MEMORY + tokens
            self._rest = max(self._rest - 1, 0)
            return
        plain = self._plain_seconds / self._plain_tokens
        self._saved = self._saved * _MEMORY + tokens * plain - seconds
        if self._saved < -plain:
            self._rest, self._saved = self._next_rest, 0.0
            self._next_rest = min(2 * self._next_rest, _LONGEST_REST)
        elif self._saved > plain:
            self._next_rest = _SHORTEST_REST
