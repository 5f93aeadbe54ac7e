"""Tracks what llama.cpp's cache holds, so that a prompt reuses as much of it as possible.

A slot is a sequence in one shared pool of cells, so a prefix that slots have in common is stored
once. There are more slots than replies in progress: idle ones keep other conversations for later.
"""

import time
from typing import NamedTuple

from ..native.context import Context
from ..native.memory import CacheFullError
from .drafts import Drafter
from .saving import SaveScheduler
from .slot import Slot, StateSnapshot
from .stored import Block, StateStore
from .tokens import Tokens, before_image, shared_length, token_array

UNSETTLED = 8
"""The next prompt may differ from this one in this many final tokens, such as `<think>`."""
_THOUGHT_OPENING = 2  # any more, and two short questions would seem to be one conversation
_TRIMMED_AT_ONCE = 64
_LOADING_SECONDS = 0.25  # in one step, so that other replies go on
MAX_SNAPSHOTS = 6
MAX_SNAPSHOT_BYTES = 2 << 30


class Match(NamedTuple):
    """How much of a prompt one slot holds."""

    slot: Slot
    shared: int
    """Tokens in common with the prompt."""
    usable: int
    """The longest part of those that the slot can be rewound to."""


class Cache:
    """Hands out slots to prompts, and evicts idle conversations when the cells run out."""

    def __init__(self, context: Context, drafter: Drafter, store: StateStore | None) -> None:
        self._model, self._memory = context.model, context.memory
        self._drafter, self._store, self.saver = drafter, store, SaveScheduler(store)
        self._slots = [Slot(id) for id in range(context.slots)]
        self._inflation = 0

    def matches(self, prompt: Tokens) -> list[Match]:
        """Measure how much of a prompt each slot holds."""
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
        self.rewind(slot, usable)
        if slot is not source and self._model.window and slot.tokens:
            # llama.cpp never recycles a window's cells while two sequences share them.
            state = self._memory.snapshot(slot.id)
            self.rewind(slot, len(slot.tokens) if self._memory.restore(slot.id, state) else 0)
        slot.is_busy, slot.is_superseded, slot.first_prompt = True, False, first_prompt
        self.saver.cancel(slot)
        return slot

    def load_stored(self, slot: Slot, prompt: Tokens, prefill_rate: float | None) -> bool:
        """Extend a claimed slot from the disk, if that is faster. False if time ran out."""
        if (store := self._store) is None:
            return True
        deadline = time.monotonic() + _LOADING_SECONDS
        blocks = [block for block in store.blocks(prompt) if block.usable.stop > len(slot.tokens)]
        gain = blocks[-1].usable.stop - len(slot.tokens) if blocks else 0
        if prefill_rate and gain / prefill_rate < store.seconds_to_load(blocks):
            return True
        for block in blocks:
            if not self._load(store, slot, block):
                break
            if block is not blocks[-1] and time.monotonic() > deadline:
                return False
        return True

    def release(self, slot: Slot) -> None:
        """Make a slot idle, and schedule its copy to the disk."""
        slot.is_busy, slot.inflation = False, self._inflation
        self.saver.schedule(slot)

    def save_all(self) -> None:
        """Finish every copy to the disk that is pending."""
        for slot in self._slots:
            self.saver.finish(slot)

    def rewind(self, slot: Slot, length: int) -> None:
        """Cut a slot to `length` if possible, else to the last snapshot before it, else to 0."""
        memory, length = self._memory, before_image(slot.tokens, min(length, len(slot.tokens)))
        if length < len(slot.tokens):
            self.saver.finish(slot)
        slot.snapshots = [c for c in slot.snapshots if c.length <= length]
        if not memory.rewind(slot.id, slot.position(length)):
            self.saver.cancel(slot)
            last = slot.snapshots[-1] if slot.snapshots else None
            if (
                last
                and memory.restore(slot.id, last.state)
                and memory.trim(slot.id, slot.position(last.length))
            ):
                length = last.length
            else:
                memory.trim(slot.id, 0)
                length, slot.snapshots = 0, []
        del slot.tokens[length:]
        self._drafter.trim(slot.id, length)

    def drop_guesses(self, slot: Slot) -> None:
        """Take back what the last batch read after the slot's own tokens."""
        end = slot.position(len(slot.tokens))
        if not (self._memory.trim(slot.id, end) and self._memory.can_trim(slot.id, end)):
            self.rewind(slot, len(slot.tokens))

    def make_room(self) -> bool:
        """Drop the end of the idle conversation that is worth least. False if there is none."""
        if not (holding := [slot for slot in self._idle() if slot.tokens]):
            return False
        slot = self._victim(holding)
        shorter = self._reachable(slot, max(len(slot.tokens) - _TRIMMED_AT_ONCE, 0))
        earlier = (point.length for point in slot.snapshots if point.length < len(slot.tokens))
        self.rewind(slot, max([shorter, *earlier]))
        return True

    def clear(self) -> None:
        for slot in self._slots:
            slot.tokens, slot.snapshots = token_array(), []
            self.saver.cancel(slot)
        self._memory.wipe()
        self._drafter.wipe()

    def save_snapshot(self, slot: Slot, *, is_landmark: bool) -> None:
        """Snapshot a slot as it is, and drop other snapshots to stay within the limits."""
        points = slot.snapshots
        points.append(StateSnapshot(len(slot.tokens), self._memory.snapshot(slot.id), is_landmark))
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
        shared = max((shared_length(slot.tokens, other.tokens) for other in others), default=0)
        own = len(slot.tokens) - shared
        return slot.inflation + own if own and not slot.is_superseded else 0

    def _reachable(self, slot: Slot, length: int) -> int:
        length = before_image(slot.tokens, length)
        if length == len(slot.tokens) or self._memory.can_trim(slot.id, slot.position(length)):
            return length
        return max((c.length for c in slot.snapshots if c.length <= length), default=0)

    def _load(self, store: StateStore, slot: Slot, block: Block) -> bool:
        if (parts := store.read(block)) is None:
            return False
        if store.is_whole:
            self.rewind(slot, 0)
        while True:
            try:
                is_loaded = store.load(slot, block, parts)
            except CacheFullError:
                if self.make_room():
                    continue
                return False
            self.rewind(slot, block.usable.stop)
            return is_loaded

    def _copy(self, source: Slot | None, slot: Slot) -> None:
        self.rewind(slot, 0)
        if source and self._memory.copy(source.id, slot.id):
            self._drafter.copy(source.id, slot.id)
            slot.tokens, slot.snapshots = source.tokens[:], source.snapshots[:]
