"""What the MTP layer and a small model share: a context of their own, run a token at a time."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...native.context import BatchToken, Context
from ...native.memory import CacheFullError
from ..tokens import Tokens
from .drafter import Drafter, Drafts, Guesses, Wish
from .pace import Acceptance, Costs, best_length, usual_costs


class Input(NamedTuple):
    """An entry of the drafter's batch. The MTP layer also takes a hidden state."""

    entry: BatchToken
    hidden: np.ndarray | None = None


class NetworkDrafter(Drafter):
    """Guesses greedily, as far ahead as pays."""

    def __init__(self, context: Context, vocab_size: int) -> None:
        """`vocab_size` is that of the model which is drafted for."""
        self._context, self._vocab_size = context, vocab_size
        self._costs = Costs()
        self._acceptances: dict[int, Acceptance] = {}
        self._unjudged: dict[int, Guesses] = {}

    def _unread(self, wish: Wish) -> list[Input]:
        """Take what must be read before a guess. It is empty if the drafter cannot guess yet."""
        raise NotImplementedError

    def _next_input(self, entry: BatchToken, previous_entry: int) -> Input:
        raise NotImplementedError

    def begin(self, slot: int) -> None:
        self._acceptances[slot] = Acceptance()
        self._unjudged.pop(slot, None)

    def note_step(self, size: int, seconds: float) -> None:
        self._costs.note_step(size, seconds)

    def draft(self, wishes: Sequence[Wish], replies: int) -> Drafts:
        lengths = {wish.slot: self._length(wish, replies) for wish in wishes}
        active = [
            wish
            for wish in wishes
            if lengths[wish.slot] or self._acceptances[wish.slot].is_probe_due(len(wish.sequence))
        ]
        try:
            drafts = self._guess(active, lengths)
        except CacheFullError:  # guesses took the last cells, so the model has no room for them
            self.wipe()
            return {}
        for wish in active:
            self._unjudged[wish.slot] = Guesses(len(wish.sequence), drafts[wish.slot])
        return {slot: draft for slot, draft in drafts.items() if draft and lengths[slot]}

    def follow(self, slot: int, sequence: Tokens, kept: range, first_entry: int) -> None:
        if (guesses := self._unjudged.pop(slot, None)) and guesses.tokens:
            self._acceptances[slot].judge(len(guesses.tokens), guesses.right(sequence))

    def _length(self, wish: Wish, replies: int) -> int:
        limit = wish.limit
        costs = usual_costs(limit) if wish.is_seeded else self._costs.measured(replies, limit)
        return best_length(self._acceptances[wish.slot].rate, costs)

    def _guess(self, wishes: Sequence[Wish], lengths: dict[int, int]) -> Drafts:
        drafts: Drafts = {wish.slot: [] for wish in wishes}
        unread = [inputs for wish in wishes if (inputs := self._unread(wish))]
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
