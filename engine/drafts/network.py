"""What the MTP layer and a small model share: a context of their own, run a token at a time."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...native.context import BatchToken, Context
from ...native.memory import CacheFullError
from ..tokens import Tokens
from .drafter import Drafter, DraftRequest, Drafts, Guesses
from .length import (
    BEST_RATE,
    HOPELESS_RATE,
    USUAL_RATE,
    Acceptance,
    StepTimes,
    best_length,
    usual_costs,
)


class Input(NamedTuple):
    """An entry of the drafter's batch. The MTP layer also takes a hidden state."""

    entry: BatchToken
    hidden: np.ndarray | None = None


class NetworkDrafter(Drafter):
    """Guesses greedily, as far ahead as pays, for each reply that `lookup` has no guess for."""

    def __init__(self, context: Context, vocab_size: int, lookup: Drafter) -> None:
        """`vocab_size` is that of the model which is drafted for."""
        self._context, self._vocab_size, self._lookup = context, vocab_size, lookup
        self._costs = StepTimes()
        self._acceptances: dict[int, Acceptance] = {}
        self._unjudged: dict[int, tuple[Guesses, bool]] = {}
        """Each slot's guesses, and whether they are only a probe."""
        self._last_rate = USUAL_RATE

    def _unread(self, request: DraftRequest) -> list[Input]:
        """Take what must be read before a guess. It is empty if the drafter cannot guess yet."""
        raise NotImplementedError

    def _next_input(self, entry: BatchToken, previous_entry: int) -> Input:
        raise NotImplementedError

    def begin(self, slot: int) -> None:
        self._lookup.begin(slot)
        self._acceptances.pop(slot, None)
        self._unjudged.pop(slot, None)

    def note_step(self, size: int, seconds: float) -> None:
        self._costs.note_step(size, seconds)

    def draft(self, requests: Sequence[DraftRequest], replies: int) -> Drafts:
        quoted = self._lookup.draft(requests, replies)
        planned = {r.slot: self._length(r, replies) for r in requests if r.slot not in quoted}
        lengths = {slot: length for slot, length in planned.items() if length is not None}
        active = [request for request in requests if request.slot in lengths]
        try:
            drafts = self._guess(active, lengths)
        except CacheFullError:  # guesses took the last cells, so the model has no room for them
            self.wipe()
            return quoted
        for slot, sequence, *_ in active:
            self._unjudged[slot] = Guesses(len(sequence), drafts[slot]), not lengths[slot]
        return quoted | {slot: draft for slot, draft in drafts.items() if draft and lengths[slot]}

    def follow(self, slot: int, sequence: Tokens, kept: range, first_entry: int) -> None:
        self._lookup.follow(slot, sequence, kept, first_entry)
        guesses, is_probe = self._unjudged.pop(slot, (None, False))
        if guesses and guesses.tokens:
            acceptance, right = self._acceptances[slot], guesses.right(sequence)
            if is_probe:
                acceptance.judge_probe(guesses.start, bool(right))
            else:
                acceptance.judge(len(guesses.tokens), right)
            self._last_rate = acceptance.rate

    def _is_hopeless(self, slot: int) -> bool:
        return slot in self._acceptances and self._acceptances[slot].rate < HOPELESS_RATE

    def _length(self, request: DraftRequest, replies: int) -> int | None:
        """Return how many guesses to make. 0 is one that stays out of the batch, as a probe."""
        slot, sequence, limit, is_seeded = request
        if slot not in self._acceptances:
            self._acceptances[slot] = Acceptance(USUAL_RATE if is_seeded else self._last_rate)
        acceptance = self._acceptances[slot]
        costs = usual_costs(limit) if is_seeded else self._costs.measured(replies, limit)
        if length := best_length(acceptance.rate, costs):
            return length
        probes = acceptance.is_probe_due(len(sequence)) and best_length(BEST_RATE, costs)
        return 0 if probes else None

    def _guess(self, requests: Sequence[DraftRequest], lengths: dict[int, int]) -> Drafts:
        drafts: Drafts = {request.slot: [] for request in requests}
        unread = [inputs for request in requests if (inputs := self._unread(request))]
        if sum(map(len, unread)) > self._context.batch_size:
            self._read([each for inputs in unread for each in inputs[:-1]])
            unread = [inputs[-1:] for inputs in unread]
        batch = [each for inputs in unread for each in inputs]
        while batch:
            started = time.perf_counter()
            self._read(batch)
            read, batch = batch, []
            for index, ((slot, position, _, wants_logits), _) in enumerate(read):
                if wants_logits:
                    guess = int(self._context.logits_view(index)[: self._vocab_size].argmax())
                    drafts[slot].append(guess)
                    if len(drafts[slot]) < lengths[slot]:
                        entry = BatchToken(slot, position + 1, guess, True)
                        batch.append(self._next_input(entry, index))
            self._costs.note_pass(time.perf_counter() - started)
        return drafts

    def _read(self, inputs: Sequence[Input]) -> None:
        for start in range(0, len(inputs), size := self._context.batch_size):
            part = inputs[start : start + size]
            hidden = [each.hidden for each in part if each.hidden is not None]
            self._context.decode([each.entry for each in part], hidden)
