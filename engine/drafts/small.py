"""Draft with a small model that has the same vocabulary."""

from collections.abc import Sequence

from ...native.context import BatchToken, Context
from ..tokens import shared_length, token_array
from .drafter import Drafter, DraftRequest, Drafts
from .network import Input, NetworkDrafter


class SmallModelDrafter(NetworkDrafter):
    """Reads a conversation only when a guess needs it, and at most one batch of it in a step."""

    def __init__(self, context: Context, vocab_size: int, lookup: Drafter) -> None:
        super().__init__(context, vocab_size, lookup)
        self._memory = context.memory
        self._cached = [token_array() for _ in range(context.slots)]
        self._room = 0

    def draft(self, requests: Sequence[DraftRequest], replies: int) -> Drafts:
        self._room = self._context.batch_size
        return super().draft(requests, replies)

    def copy(self, source: int, empty_slot: int) -> None:
        self._memory.copy(source, empty_slot)
        self._cached[empty_slot] = self._cached[source][:]

    def trim(self, slot: int, keep: int) -> None:
        self._memory.trim(slot, keep)
        del self._cached[slot][keep:]

    def wipe(self) -> None:
        self._memory.wipe()
        self._cached = [token_array() for _ in self._cached]

    def _unread(self, request: DraftRequest) -> list[Input]:
        slot, sequence = request.slot, request.sequence
        shared = [min(shared_length(each, sequence), len(sequence) - 1) for each in self._cached]
        if (start := max(shared)) > shared[slot]:  # replies to one prompt read it once
            self.trim(slot, 0)
            self.copy(shared.index(start), slot)
        self.trim(slot, start)
        end = min(len(sequence), start + self._room)
        self._room -= end - start
        entries = (
            BatchToken(slot, n, sequence[n], n + 1 == len(sequence)) for n in range(start, end)
        )
        inputs = [self._next_input(entry, 0) for entry in entries]
        if end == len(sequence):
            return inputs
        self._read(inputs)
        return []

    def _next_input(self, entry: BatchToken, previous_entry: int) -> Input:
        self._cached[entry.slot].append(entry.token)
        # It cannot read an image, and the larger model may sample a row of padding that it lacks.
        is_known = 0 <= entry.token < self._context.model.vocab_size
        return Input(entry if is_known else entry._replace(token=0))
