"""What the server has done: each model's totals, and its latest requests and loads."""

import threading
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import Literal

from ..chat.events import Loop, Reply, Usage
from ..chat.turn import Turn
from .errors import CLIENT_LEFT, ApiError
from .misses import Miss, in_words

Kind = Literal["replied", "stopped", "failed", "refused", "load_failed"]

_RECENT = 30
_ENDINGS = {
    "stop": "The reply was finished.",
    "tool_calls": "The reply ended with a tool call.",
    "length": "The reply reached its limit of tokens.",
}


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How one request or load went. Each of `recent` is one."""

    time: float = field(default_factory=time.time, compare=False)
    kind: Kind
    """`replied`, `stopped` (its client left), `failed`, `refused` or `load_failed`."""
    model: str | None
    """It is null if the request named none."""
    path: str | None
    """It is null for a load."""
    status: int = 200
    code: str | None = None
    message: str
    """What happened, in plain words."""
    result: str
    usage: Usage = field(default_factory=Usage)
    loops: tuple[Loop, ...] = ()
    miss: Miss | None = None
    """Why the cache did not hold the prompt: `new`, `diverged`, `evicted` or `unloaded`."""
    miss_message: str | None = None
    diverged_in: str | None = None
    """The message in which the prompt first differed from the cache."""


class Activity:
    """Any thread may add to it, and read copies."""

    def __init__(self) -> None:
        self._totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._recent: deque[Outcome] = deque(maxlen=_RECENT)
        self._lock = threading.Lock()

    def totals(self, model: str) -> Counter[str]:
        with self._lock:
            return self._totals[model].copy()

    def recent(self) -> list[Outcome]:
        """Return the latest outcomes, the newest first."""
        with self._lock:
            return list(reversed(self._recent))

    def record_reply(
        self, model: str, path: str, turn: Turn, error: ApiError | None, miss: Miss | None
    ) -> Outcome:
        """Add a reply that has ended to the totals and to the latest outcomes."""
        usage, generation, place = turn.usage, turn.generation, turn.divergence()
        outcome = Outcome(
            **_ending(turn.reply, error),
            model=model,
            path=path,
            usage=usage,
            loops=turn.loops,
            miss=miss,
            miss_message=in_words(miss, place),
            diverged_in=place,
        )
        counts = {
            "read": usage.prompt_tokens - usage.cached_tokens if generation.sampler else 0,
            "cached": usage.cached_tokens,
            "written": usage.completion_tokens,
            "drafted": usage.drafted_tokens,
            "reading_seconds": generation.prompt_seconds,
            "writing_seconds": generation.reply_seconds,
            **Counter(f"loops_{loop.action}" for loop in outcome.loops),
        }
        with self._lock:
            self._recent.append(outcome)
            self._totals[model].update(counts)
        return outcome

    def record_embeddings(self, model: str, path: str, tokens: int, seconds: float) -> None:
        outcome = Outcome(
            kind="replied",
            model=model,
            path=path,
            message="The embeddings were made.",
            result="200",
            usage=Usage(prompt_tokens=tokens),
        )
        with self._lock:
            self._recent.append(outcome)
            self._totals[model].update({"read": tokens, "reading_seconds": seconds})

    def record_error(
        self, kind: Kind, model: str | None, path: str | None, error: ApiError
    ) -> None:
        """Add a request or a load that gave no reply. A client that repeats one fills no list."""
        outcome = Outcome(**_of_error(kind, error), model=model, path=path)
        with self._lock:
            if self._recent and self._recent[-1] == outcome:
                self._recent.pop()
            self._recent.append(outcome)


def _ending(reply: Reply | None, error: ApiError | None) -> dict:
    if error:
        return _of_error("stopped" if error.status == CLIENT_LEFT else "failed", error)
    if not reply:
        return {"kind": "stopped", "message": "The reply was not finished.", "result": "200"}
    message = "The reply filled the context." if reply.context_full else None
    return {
        "kind": "replied",
        "message": message or _ENDINGS[reply.finish_reason],
        "result": f"200 {reply.finish_reason}",
    }


def _of_error(kind: Kind, error: ApiError) -> dict:
    known = {"kind": kind, "status": error.status, "code": error.code, "message": str(error)}
    return {**known, "result": f"{error.status} ({error})"}
