"""Draft with the model's own multi-token prediction layer.

At each position the layer reads the token there, and the model's hidden state one position before.
Those pairs wait in a backlog until a guess needs them, so that following the model costs no pass.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from ...native.context import BatchToken, Context
from ...native.memory import CacheFullError
from ..tokens import Tokens
from .drafter import Drafter, DraftRequest
from .network import Input, NetworkDrafter

_LONGEST_BACKLOG = 128
_PROBE_BACKLOG = 8  # all that is kept for a reply whose guesses are hopeless


@dataclass
class _Track:
    """How far the layer has followed one slot."""

    first: int = 0
    """Where the layer's cache begins."""
    cached: int = 0
    """The end of the true pairs in the layer's cache. Guesses may follow them."""
    backlog: list[tuple[int, np.ndarray]] = field(default_factory=list)
    last_hidden: dict[int, np.ndarray] = field(default_factory=dict)
    """The model's latest hidden state, under the position that it is an input for."""

    @property
    def end(self) -> int:
        return self.cached + len(self.backlog)


class MtpDrafter(NetworkDrafter):
    """Follows the model through every batch, and guesses from its last hidden state."""

    def __init__(self, context: Context, target: Context, lookup: Drafter) -> None:
        super().__init__(context, target.model.vocab_size, lookup)
        self._target, self._memory = target, context.memory
        self._tracks = [_Track() for _ in range(context.slots)]
        # It stands in where the model's state is not known: at the start, and after a trim.
        self._unknown = np.zeros(target.model.hidden_size, np.float32)

    def follow(self, slot: int, sequence: Tokens, kept: range, first_entry: int) -> None:
        super().follow(slot, sequence, kept, first_entry)
        if self._tracks[slot].end < kept.start:  # positions must be consecutive, so start anew
            self._start_anew(slot, kept.start, [])
        track = self._tracks[slot]
        rows = (self._target.hidden_state(first_entry + n) for n in range(len(kept)))
        *inputs, last = track.last_hidden.get(kept.start, self._unknown), *rows
        track.backlog += [
            (sequence[p], inputs[p - kept.start]) for p in range(track.end, kept.stop)
        ]
        track.last_hidden = {kept.stop: last}
        if self._is_hopeless(slot) and len(track.backlog) > _PROBE_BACKLOG:
            self._start_anew(slot, track.end - _PROBE_BACKLOG, track.backlog[-_PROBE_BACKLOG:])
        elif len(track.backlog) >= _LONGEST_BACKLOG:
            self._catch_up(slot)

    def copy(self, source: int, empty_slot: int) -> None:
        track = self._tracks[source]
        self._tracks[empty_slot] = replace(track, backlog=track.backlog[:])
        if not self._memory.copy(source, empty_slot):
            self.trim(empty_slot, 0)

    def trim(self, slot: int, keep: int) -> None:
        track = self._tracks[slot]
        track.first, track.cached = min(track.first, keep), min(track.cached, keep)
        del track.backlog[keep - track.cached :]
        track.last_hidden = {at: row for at, row in track.last_hidden.items() if at <= keep}
        if not self._memory.trim(slot, track.cached):
            self.trim(slot, 0)

    def wipe(self) -> None:
        self._memory.wipe()
        self._tracks = [_Track() for _ in self._tracks]

    def save(self, slot: int, span: range) -> bytes | memoryview:
        self._catch_up(slot)
        track = self._tracks[slot]
        is_held = track.first <= span.start and track.cached >= span.stop
        return self._memory.save(slot, span) if is_held else b""

    def load(self, slot: int, state: bytes, span: range) -> None:
        self._catch_up(slot)
        with suppress(CacheFullError):
            follows_on = state and self._tracks[slot].cached == span.start
            if follows_on and self._memory.load(slot, state, span):
                self._tracks[slot] = _Track(self._tracks[slot].first, span.stop)

    def _unread(self, request: DraftRequest) -> list[Input]:
        position, track = len(request.sequence) - 1, self._tracks[request.slot]
        if track.end != position or position not in track.last_hidden:
            return []
        track.backlog.append((request.sequence[position], track.last_hidden[position]))
        return self._take_backlog(request.slot, guesses_at=position)

    def _next_input(self, entry: BatchToken, previous_entry: int) -> Input:
        return Input(entry, self._context.hidden_state(previous_entry))

    def _start_anew(self, slot: int, position: int, backlog: list[tuple[int, np.ndarray]]) -> None:
        self._memory.trim(slot, 0)
        self._tracks[slot] = replace(
            self._tracks[slot], first=position, cached=position, backlog=backlog
        )

    def _take_backlog(self, slot: int, guesses_at: int | None = None) -> list[Input]:
        track = self._tracks[slot]
        self.trim(slot, track.end)  # earlier guesses were read with the layer's own states
        inputs = [
            Input(BatchToken(slot, position, token, position == guesses_at), hidden)
            for position, (token, hidden) in enumerate(track.backlog, track.cached)
        ]
        track.cached, track.backlog = track.end, []
        return inputs

    def _catch_up(self, slot: int) -> None:
        try:
            self._read(self._take_backlog(slot))
        except CacheFullError:
            self.wipe()
