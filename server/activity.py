"""What the server has done: each model's totals, and its latest replies."""

import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

from ..chat.events import Loop, Usage
from ..chat.turn import Turn
from .errors import ApiError

_RECENT = 30


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How one reply went. It holds none of the conversation's text."""

    time: float
    model: str
    path: str
    result: str
    usage: Usage
    diverged_in: str | None
    loops: tuple[Loop, ...]


class Activity:
    """Each model's planner thread adds to it, and the event loop reads copies."""

    def __init__(self) -> None:
        self.totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.recent: deque[Outcome] = deque(maxlen=_RECENT)

    def record(self, model: str, path: str, turn: Turn, error: ApiError | None) -> Outcome:
        """Add a finished reply to the totals and to the latest outcomes."""
        usage, generation = turn.usage, turn.generation
        finish = turn.reply and turn.reply.finish_reason
        outcome = Outcome(
            time=time.time(),
            model=model,
            path=path,
            result=f"{error.status} ({error})" if error else f"200 {finish}",
            usage=usage,
            diverged_in=turn.divergence(),
            loops=turn.loops,
        )
        self.recent.append(outcome)
        self.totals[model].update(
            {
                "read": usage.prompt_tokens - usage.cached_tokens if generation.sampler else 0,
                "cached": usage.cached_tokens,
                "written": usage.completion_tokens,
                "drafted": usage.drafted_tokens,
                "reading_seconds": generation.prompt_seconds,
                "writing_seconds": generation.reply_seconds,
            }
        )
        self.totals[model].update(f"loops_{loop.action}" for loop in outcome.loops)
        return outcome
