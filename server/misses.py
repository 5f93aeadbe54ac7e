"""Say why the cache did not hold a prompt."""

import threading
from collections import defaultdict, deque
from pathlib import Path
from typing import Literal, NamedTuple

from ..chat.turn import Turn
from ..engine.tokens import Tokens, shared_length

Miss = Literal["new", "diverged", "evicted", "unloaded"]

_REMEMBERED = 32
_THOUGHT_OPENING = 2  # a template may leave this much of a prompt's end out of the next one
_WORTH_NAMING = 32  # tokens that were lost, of another conversation's
_WORDS = {
    "new": "It is a new conversation.",
    "diverged": "It differed from the cache in {}.",
    "evicted": "Other conversations had pushed it out of the cache.",
    "unloaded": "The model had been unloaded, which empties its cache.",
}


class Stay(NamedTuple):
    """The load that a request ran on, and the times at which it began and ended there."""

    serial: int
    begun: float
    ended: float


class _Earlier(NamedTuple):
    tokens: Tokens
    prompt_length: int
    stay: Stay


class MissFinder:
    """Remembers what each model's cache has held lately. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._earlier: defaultdict[Path, deque[_Earlier]] = defaultdict(
            lambda: deque(maxlen=_REMEMBERED)
        )

    def explain(self, model: Path, turn: Turn, stay: Stay) -> Miss | None:
        """Return the cause for a turn that has ended, or None if only its new tokens were read."""
        generation, ids = turn.generation, turn.prompt.ids
        if generation.sampler is None:  # it never ran
            return None
        with self._lock:
            earlier = self._earlier[model]
            shared = [(shared_length(each.tokens, ids), each) for each in earlier]
            if turn.reply or generation.completion_tokens:  # all of its prompt was read
                earlier.clear()
                earlier.extend(each for length, each in shared if length < len(each.tokens) - 1)
                earlier.append(_Earlier(generation.sequence[:], len(ids), stay))
        lost = [
            (length, each.stay.serial)
            for length, each in shared
            if each.stay.ended <= stay.begun and _was_lost(each, length, turn)
        ]
        if lost:
            return "evicted" if max(lost)[1] == stay.serial else "unloaded"
        if generation.held_tokens >= len(ids) - 1:
            return None
        roles = {message["role"] for message in turn.prompt.messages}
        if not generation.held_tokens or (roles and "assistant" not in roles):
            return "new"
        return None if generation.diverged_at is None else "diverged"


def in_words(miss: Miss | None, place: str | None) -> str | None:
    """Put a cause in a sentence. `place` is the message in which the prompt diverged."""
    return miss and _WORDS[miss].format(place)


def _was_lost(earlier: _Earlier, shared: int, turn: Turn) -> bool:
    """The last token of a reply is never read, and that of a prompt always is."""
    missing = min(shared, len(earlier.tokens) - 1, len(turn.prompt.ids) - 1)
    missing -= turn.generation.held_tokens
    is_same_conversation = shared >= earlier.prompt_length - _THOUGHT_OPENING
    return missing >= (1 if is_same_conversation else _WORTH_NAMING)
