"""Tracks what llama.cpp's cache holds, so that a prompt reuses as much of it as possible.

A slot is a sequence in one shared pool of cells, so a prefix that slots have in common is stored
once. There are more slots than replies in progress: idle ones keep other conversations for later.
"""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from ..native.context import Context

Tokens: TypeAlias = "array[int]"

UNSETTLED = 8
"""The next prompt may differ from this one in this many final tokens, such as `<think>`."""
_THOUGHT_OPENING = 2  # any more, and two short questions would seem to be one conversation
_TRIMMED_AT_ONCE = 64
MAX_SNAPSHOTS = 6
MAX_SNAPSHOT_BYTES = 2 << 30


def token_array(tokens: Iterable[int] = ()) -> Tokens:
    return array("i", tokens)


def shared_length(first: Tokens, second: Tokens) -> int:
    if not (size := min(len(first), len(second))):
        return 0
    differs = np.frombuffer(first, np.intc, size) != np.frombuffer(second, np.intc, size)
    at = int(differs.argmax())
    return at if differs[at] else size


class Snapshot(NamedTuple):
    """A saved recurrent state or sliding window, which trimming a slot cannot bring back."""

    length: int
    state: bytes
    is_landmark: bool


@dataclass(eq=False)
class Slot:
    """One of llama.cpp's sequences, and what is known to be cached in it."""

    id: int
    tokens: Tokens = field(default_factory=token_array)
    """An interrupted step may leave more in llama.cpp, so a slot is always rewound before use."""
    snapshots: list[Snapshot] = field(default_factory=list)
    is_busy: bool = False
    first_prompt: int = 0
    """The length of its conversation's first prompt."""
    is_superseded: bool = False
    """True if its conversation has continued in another slot."""
    inflation: int = 0
    """The cache's GreedyDual clock when this slot was last used."""


class Match(NamedTuple):
    """How much of a prompt one slot holds."""

    slot: Slot
    shared: int
    """Tokens in common with the prompt."""
    usable: int
    """The longest part of those that the slot can be rewound to."""


class Cache:
    """Hands out slots to prompts, and evicts idle conversations when the cells run out."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._slots = [Slot(id) for id in range(context.slots)]
        self._inflation = 0

    def matches(self, prompt: Tokens) -> list[Match]:
        found = []
        for slot in self._slots:
            shared = shared_length(slot.tokens, prompt)
            wanted = min(shared, len(prompt) - 1)  # the last token must give logits again
            found.append(Match(slot, shared, self._reachable(slot, wanted)))
        return found

    def claim(self, matches: list[Match], prompt_length: int) -> Slot:
        """Take a slot that holds the longest cached prefix of the prompt, and nothing else."""
        source, shared, usable = max(
            matches, key=lambda m: (m.usable, not m.slot.is_busy, m.shared - len(m.slot.tokens))
        )
        is_continued = not source.is_busy and shared == len(source.tokens)
        is_same_conversation = shared >= source.first_prompt - _THOUGHT_OPENING > 0
        first_prompt = source.first_prompt if is_same_conversation else prompt_length
        source.is_superseded |= is_same_conversation and not source.is_busy
        slot = source if is_continued else self._victim(self._idle())
        if slot is not source:
            self._copy(source if usable else None, slot)
        self._rewind(slot, usable)
        if slot is not source and self._context.model.window and slot.tokens:
            # llama.cpp never recycles a window's cells while two sequences share them.
            state = self._context.save(slot.id)
            self._rewind(slot, len(slot.tokens) if self._context.restore(slot.id, state) else 0)
        slot.is_busy, slot.is_superseded, slot.first_prompt = True, False, first_prompt
        return slot

    def release(self, slot: Slot) -> None:
        slot.is_busy, slot.inflation = False, self._inflation

    def make_room(self) -> bool:
        """Drop the end of the idle conversation that is worth least. False if there is none."""
        if not (holding := [slot for slot in self._idle() if slot.tokens]):
            return False
        slot = self._victim(holding)
        shorter = self._reachable(slot, max(len(slot.tokens) - _TRIMMED_AT_ONCE, 0))
        earlier = (point.length for point in slot.snapshots if point.length < len(slot.tokens))
        self._rewind(slot, max([shorter, *earlier]))
        return True

    def clear(self) -> None:
        for slot in self._slots:
            slot.tokens, slot.snapshots = token_array(), []
        self._context.wipe()

    def save_snapshot(self, slot: Slot, *, is_landmark: bool) -> None:
        points = slot.snapshots
        points.append(Snapshot(len(slot.tokens), self._context.save(slot.id), is_landmark))
        if len(points) > MAX_SNAPSHOTS:
            # The first is the system prompt's, and the latest landmark begins the user's turn.
            kept = max(range(len(points)), key=lambda n: (points[n].is_landmark, n))
            inner = (n for n in range(1, len(points) - 1) if n != kept)
            del points[min(inner, key=lambda n: points[n + 1].length - points[n - 1].length)]
        while self._snapshot_bytes() > MAX_SNAPSHOT_BYTES:
            fullest = max(self._slots, key=lambda each: (len(each.snapshots), each is not slot))
            del fullest.snapshots[0]

    def _snapshot_bytes(self) -> int:
        states = {id(c.state): len(c.state) for slot in self._slots for c in slot.snapshots}
        return sum(states.values())

    def _idle(self) -> list[Slot]:
        return [slot for slot in self._slots if not slot.is_busy]

    def _victim(self, slots: list[Slot]) -> Slot:
        """The slot to evict, by GreedyDual: long conversations last longer, but they age."""
        if empty := next((slot for slot in slots if not slot.tokens), None):
            return empty
        worth = {slot: self._worth(slot) for slot in slots}
        victim = min(slots, key=worth.__getitem__)
        self._inflation = max(self._inflation, worth[victim])
        return victim

    def _worth(self, slot: Slot) -> int:
        others = (other for other in self._slots if other is not slot and not other.is_superseded)
        own = len(slot.tokens) - max(
            (shared_length(slot.tokens, o.tokens) for o in others), default=0
        )
        return slot.inflation + own if own and not slot.is_superseded else 0

    def _reachable(self, slot: Slot, length: int) -> int:
        if length == len(slot.tokens) or self._context.can_trim(slot.id, length):
            return length
        return max((c.length for c in slot.snapshots if c.length <= length), default=0)

    def _copy(self, source: Slot | None, slot: Slot) -> None:
        self._rewind(slot, 0)
        if source:
            self._context.copy(source.id, slot.id)
            slot.tokens, slot.snapshots = source.tokens[:], source.snapshots[:]

    def _rewind(self, slot: Slot, length: int) -> None:
        """Cut a slot to `length` if possible, else to the last snapshot before it, else to 0."""
        context = self._context
        slot.snapshots = [c for c in slot.snapshots if c.length <= length]
        if not (context.can_trim(slot.id, length) and context.trim(slot.id, length)):
            last = slot.snapshots[-1] if slot.snapshots else None
            if last and context.restore(slot.id, last.state) and context.trim(slot.id, last.length):
                length = last.length
            else:
                context.trim(slot.id, 0)
                length, slot.snapshots = 0, []
        del slot.tokens[length:]
