"""Decide when an idle slot is copied to the disk."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..native.rpc.link import WorkerError
from .slot import Slot
from .stored import LEAST_STORED, StateStore

_WHOLE_DELAY = 2.0  # seconds: a whole state is costly, and an agent's next turn soon outdates it
_BUSY_DELAY = 0.05


class _Job(NamedTuple):
    """A slot's copying, which goes on a block at a time."""

    due: float
    blocks: Iterator[None]


class SaveScheduler:
    """Copies idle slots a block at a time, so that replies in progress go on between blocks."""

    def __init__(self, store: StateStore | None) -> None:
        self._store = store
        self._jobs: dict[Slot, _Job] = {}

    def schedule(self, slot: Slot) -> None:
        if self._store and len(slot.tokens) >= LEAST_STORED:
            due = time.monotonic() + _WHOLE_DELAY * self._store.is_whole
            self._jobs[slot] = _Job(due, self._store.saving(slot))

    def cancel(self, slot: Slot) -> None:
        self._jobs.pop(slot, None)

    def finish(self, slot: Slot) -> None:
        """Copy the rest now, since the slot is about to lose it."""
        if job := self._jobs.pop(slot, None):
            with suppress(WorkerError):  # the rest is lost, and the model must still close
                list(job.blocks)

    def step(self) -> float | None:
        """Copy one block, if any is due. Returns the seconds until the next is, or None."""
        if not (self._jobs and self._store):
            return None
        slot, job = next(iter(self._jobs.items()))
        if (wait := max(job.due - time.monotonic(), _BUSY_DELAY * self._store.disk.is_busy)) > 0:
            return wait
        if next(job.blocks, job) is job:
            self.cancel(slot)
        return 0
