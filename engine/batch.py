"""Decide what each reply in progress gets of the next batch."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..native.context import BatchToken, Context
from ..native.experts import UPLOAD_BATCH
from ..options.hardware import BATCH_SIZE
from .drafts import Drafter, DraftRequest
from .drafts.payoff import Payoff
from .generation import Generation
from .slot import Slot
from .vision import PlacedTile

Running = Mapping[Generation, Slot]

_SHARED_STEP_SECONDS = 0.25
_LEAST_PREFILL = 32
_DECODING_SHARE = 0.25  # of a whole prompt batch's time, for which the other replies then decode


class Share(NamedTuple):
    """One reply's part of a batch: some of its own tokens, and then guesses."""

    tokens: int
    draft: Sequence[int] = ()
    tile: PlacedTile | None = None
    """Set if the tokens are rows of this image, which then has the batch to itself."""


class Batcher:
    """Divides batches, and learns how fast the model reads a prompt."""

    def __init__(self, context: Context, drafter: Drafter, longest_draft: int) -> None:
        self._context, self._drafter = context, drafter
        rollback = context.memory.rollback
        needs_rollback = context.model.is_recurrent or rollback
        self._longest_draft = min(longest_draft, rollback) if needs_rollback else longest_draft
        self.prefill_rate: float | None = None
        """In tokens a second, once a prompt has been read."""
        self.is_reading = self._was_image = False
        model = context.model
        self.has_batch_cost = model.uploads_experts or bool(model.expert_cache)
        """True if experts are copied or read for each batch, so that a small one saves little."""
        self._decoding_owed = 0.0
        self._payoff = Payoff() if model.expert_cache else None

    def shares(self, running: Running, *, may_draft: bool) -> dict[Generation, Share]:
        """Divide the next batch among the running replies."""
        decoding = {g: s for g, s in running.items() if len(g.sequence) == len(s.tokens) + 1}
        self.is_reading = len(decoding) < len(running) and not (
            decoding and self._decoding_owed > 0
        )
        if self.is_reading:
            return self._for_an_image(running) or self._with_prompts(running)
        running, self._was_image = decoding, False
        may_draft &= not self._payoff or self._payoff.allows_drafts
        requests = self._draft_requests(running) if may_draft and self._longest_draft else ()
        drafts = self._drafter.draft(requests, len(running)) if requests else {}
        return {g: Share(1, drafts.get(slot.id, ())) for g, slot in running.items()}

    def note_batch(self, shares: Collection[Share], seconds: float, right_guesses: int) -> None:
        """Learn from the batch that `shares` last divided."""
        guesses = sum(len(share.draft) for share in shares)
        size = guesses + sum(share.tokens for share in shares)
        if self.is_reading:
            self.prefill_rate = size / seconds if size >= _LEAST_PREFILL else self.prefill_rate
            is_shared = self.has_batch_cost and any(share.tokens == 1 for share in shares)
            self._decoding_owed = seconds * _DECODING_SHARE * is_shared
            return
        self._decoding_owed -= seconds
        self._drafter.note_step(size, seconds)
        if self._payoff:
            self._payoff.note_step(seconds, len(shares) + right_guesses, has_guesses=guesses > 0)

    def _draft_requests(self, running: Running) -> list[DraftRequest]:
        context, requests = self._context, []
        most = UPLOAD_BATCH - 1 if context.model.uploads_experts else context.batch_size
        room = min(
            self._longest_draft, min(most, context.batch_size, context.outputs) // len(running) - 1
        )
        for generation, slot in running.items():
            sequence = generation.sequence
            left = context.size - len(sequence)
            if generation.max_tokens is not None:
                left = min(left, generation.max_tokens - generation.completion_tokens)
            # A snapshot that is due after this step must not hold guesses.
            if (limit := min(left - 1, room)) > 0 and len(sequence) not in generation.snapshots:
                is_seeded = generation.sampling.is_seeded
                requests.append(DraftRequest(slot.id, sequence, limit, is_seeded))
        # What drafts gain over a disk is told by the clock, on which a seed must not depend.
        return [request for request in requests if not (request.is_seeded and self._payoff)]

    def _for_an_image(self, running: Running) -> dict[Generation, Share]:
        """Images and text take turns, so that other replies go on between an image's tiles."""
        waiting = [g for g, slot in running.items() if g.sequence[len(slot.tokens)] < 0]
        self._was_image = bool(waiting) and (len(waiting) == len(running) or not self._was_image)
        if not self._was_image:
            return {}
        done = len(running[waiting[0]].tokens)
        tile = waiting[0].next_tile(done)
        assert tile
        return {waiting[0]: Share(min(tile.span.stop - done, self._context.batch_size), tile=tile)}

    def _with_prompts(self, running: Running) -> dict[Generation, Share]:
        """The shortest go first."""
        unread = {g: len(g.sequence) - len(slot.tokens) for g, slot in running.items()}
        room = self._context.batch_size
        if min(unread.values()) == 1:
            room = min(room, len(unread) + self._beside_replies())
        shares, spare_outputs = {}, self._context.outputs - len(unread)
        for generation in sorted(unread, key=unread.__getitem__):
            done = len(running[generation].tokens)
            to_snapshots = (at - done for at in generation.snapshots if at > done)
            count = min(unread[generation], room, *to_snapshots)
            if tile := generation.next_tile(done):
                count = min(count, max(tile.span.start - done, 0))
            if generation.is_scoring_prompt:
                count = min(count, 1 + spare_outputs)
                spare_outputs -= max(count - 1, 0)
            shares[generation] = Share(count)
            room -= count
        return shares

    def _beside_replies(self) -> int:
        """How many prompt tokens a batch takes while other replies stream."""
        if self._context.model.uploads_experts:
            return self._context.batch_size
        if self.has_batch_cost:  # about as many as the CPU computes while the disk is read
            return BATCH_SIZE
        return max(int((self.prefill_rate or 0) * _SHARED_STEP_SECONDS), _LEAST_PREFILL)


def entries_of(shares: Mapping[Generation, Share], running: Running) -> list[BatchToken]:
    """List the tokens of a batch, each with its slot and position."""
    entries = []
    for generation, (count, draft, _) in shares.items():
        slot, sequence = running[generation], generation.sequence
        # Even in the middle of a prompt: the logits show at once if it has overflowed.
        last, wants_all = len(slot.tokens) + count - 1, generation.is_scoring_prompt
        lag = last - generation.position(last) if generation.tiles else 0
        for n in range(len(slot.tokens), last + 1):
            entries.append(BatchToken(slot.id, n - lag, sequence[n], wants_all or n == last))
        for n, guess in enumerate(draft, last + 1):
            entries.append(BatchToken(slot.id, n - lag, guess, True))
    return entries
