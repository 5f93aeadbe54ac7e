"""The decode loop: one batched step over every reply in progress."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from ..native.context import Context
from ..native.memory import CacheFullError
from ..native.sampler import Sampler
from ..report import GlmtoolError, LlamaError
from ..storage.disk.guard import FileGuard
from .batch import Batcher, Share, entries_of
from .cache import Cache, Match
from .drafts import Drafter
from .generation import Ending, Generation
from .room import require_room
from .slot import Slot
from .stored import StateStore
from .tokens import past_image, shared_length
from .vision import Vision

_WORTH_WAITING_FOR = 32  # tokens of a prefix that another reply is about to compute
_LONG_PREFILL = 1024


class NonFiniteError(LlamaError):
    """The model's logits for a reply are NaN or infinite."""

    code = "non-finite"


class Engine:
    """Runs several replies at once on one context. Each `step` decodes one batch."""

    def __init__(
        self,
        context: Context,
        stop_ids: Collection[int],
        parallel: int = 1,
        *,
        drafter: Drafter | None = None,
        longest_draft: int = 0,
        store: StateStore | None = None,
        vision: Vision | None = None,
        guard: FileGuard | None = None,
    ) -> None:
        """`parallel` replies run at once, each in one of the context's slots. Others wait."""
        self._context, self._drafter, self._vision = context, drafter or Drafter(), vision
        self._guard = guard or FileGuard()
        self.cache = Cache(context, self._drafter, store)
        self._batcher = Batcher(context, self._drafter, longest_draft)
        self._stop_ids, self._parallel = frozenset(stop_ids), parallel
        self._waiting: list[Generation] = []
        self._running: dict[Generation, Slot] = {}
        self._set_aside: set[Generation] = set()
        self._suspects: list[Generation] = []
        """Replies that were in a batch with non-finite logits. Each next runs alone, in turn."""
        self._admitted_since_clear = 0

    @property
    def is_idle(self) -> bool:
        return not (self._running or self._waiting)

    @property
    def queue(self) -> tuple[int, int]:
        """How many replies are running, and how many wait."""
        return len(self._running), len(self._waiting)

    def start(self, generation: Generation) -> None:
        """Queue a reply, before those of clients that have more ahead. `step` gives it a slot."""
        require_room(len(generation.sequence), self._context.size)
        ahead = Counter(other.client for other in self._running)
        own = ahead[generation.client] + sum(g.client == generation.client for g in self._waiting)
        for index, other in enumerate(self._waiting):
            if ahead[other.client] > own and other.sampler is None:
                self._waiting.insert(index, generation)
                return
            ahead[other.client] += 1
        self._waiting.append(generation)

    def step(self) -> list[Generation]:
        """Decode one batch. Returns the replies that gained tokens or ended."""
        with self._guard.reading():
            return self._step()

    def _step(self) -> list[Generation]:
        if self._waiting:
            self._admit()
        if not self._running:  # a stored conversation is being loaded
            return []
        shares = self._batcher.shares(self._running, may_draft=not self._suspects)
        if failed := self._encode_image(shares):
            return failed
        shares, started = self._decode(shares)
        is_finite = self._context.has_finite_logits()  # this also waits for a GPU
        seconds = time.perf_counter() - started
        if not is_finite:
            return self._isolate()
        self._guard.require_unchanged()
        self._count_reads(shares)
        advanced, first, drafted = [], 0, sum(g.drafted_tokens for g in shares)
        for generation, share in shares.items():
            if share.tokens and self._take(generation, share, first):
                advanced.append(generation)
            first += share.tokens + len(share.draft)
        right_guesses = sum(g.drafted_tokens for g in shares) - drafted
        self._batcher.note_batch(shares.values(), seconds, right_guesses)
        if self._suspects and self._suspects[0] in advanced:
            cleared = self._suspects.pop(0)
            if self._suspects:
                self._pause(cleared)
        return advanced

    def cancel(self, generation: Generation) -> None:
        if generation.ending is None:
            self._end(generation, Ending.CANCELLED)

    def cancel_all(self) -> None:
        for generation in [*self._running, *self._waiting]:
            self.cancel(generation)

    def fail_running(self, error: Exception) -> list[Generation]:
        """Fail and return the running replies, and empty the cache. Use after `step` raised."""
        failed = list(self._running) or self._waiting[:1]
        for generation in failed:
            self._end(generation, Ending.FAILED, error)
        self._clear_cache()
        return failed

    def _isolate(self) -> list[Generation]:
        """Discard a batch with non-finite logits, and fail its cause if that is known.

        One sequence's NaN can reach all the others, since masked cells still enter attention.
        So a reply is blamed only when it has had a clean cache to itself.
        """
        running = list(self._running)
        if self._suspects and self._admitted_since_clear == 1:
            return self.fail_running(
                NonFiniteError(
                    "The model's logits are NaN or infinite for this prompt.",
                    "If its values overflow an f16 cache, run it with -ctk bf16 -ctv bf16. "
                    "`glmtool verify` finds a damaged file.",
                )
            )
        for generation in reversed(running):
            self._pause(generation)
        self._suspects = self._suspects or running
        self._clear_cache()
        return []

    def _clear_cache(self) -> None:
        self.cache.clear()
        self._set_aside.clear()
        self._admitted_since_clear = 0

    def _pause(self, generation: Generation) -> None:
        """Return a running reply to the front of the queue. Its slot keeps its tokens."""
        self.cache.release(self._running.pop(generation))
        self._waiting.insert(0, generation)

    def _admit(self) -> None:
        for generation in list(self._waiting):
            if self._suspects and generation is not self._suspects[0]:
                continue
            if len(self._running) == self._parallel:
                return
            if generation in self._set_aside:
                continue
            matches = self.cache.matches(sequence := generation.reusable)
            if self._awaits_prefix(generation, max(match.usable for match in matches)):
                continue
            parted_at = _divergence(matches, len(sequence))
            slot = self.cache.claim(matches, generation.stem or generation.prompt_tokens)
            if not self.cache.load_stored(slot, sequence, self._batcher.prefill_rate):
                self.cache.release(slot)  # the next step claims it again
                return
            parted_at = parted_at if (parted_at or 0) >= len(slot.tokens) else None
            self._waiting.remove(generation)
            self._admitted_since_clear += 1
            self._running[generation] = slot
            self._drafter.begin(slot.id)
            self._plan_snapshots(generation, slot, parted_at or 0)
            if generation.sampler is None:  # it may have run before, and been set aside
                generation.begin(Sampler(self._context, generation.sampling, generation.sequence))
                generation.cached_tokens, generation.diverged_at = len(slot.tokens), parted_at
                generation.held_tokens = max(len(slot.tokens), *(m.shared for m in matches))

    def _plan_snapshots(self, generation: Generation, slot: Slot, parted_at: int) -> None:
        wanted, cached, length = generation.snapshots, len(slot.tokens), generation.prompt_tokens
        if not self._context.model.needs_snapshots:
            wanted.clear()
            return
        saved = slot.snapshots[-1].length if slot.snapshots else 0
        # After a short message, the end of the cached part is near enough.
        if saved < max(wanted, default=0) <= cached < length:
            self._save_snapshot(generation, slot)
        if parted_at >= cached + _WORTH_WAITING_FOR:
            wanted.add(parted_at)  # other prompts may diverge here too
        if length - cached >= _LONG_PREFILL:
            # A snapshot ends a batch, so where batches are dear it waits for the end of one.
            unit = self._context.batch_size if self._batcher.has_batch_cost else 1
            parts = ((length - cached) * quarter // 4 // unit * unit for quarter in (2, 3))
            wanted.update(cached + part for part in parts if part)
        generation.snapshots = {past_image(generation.sequence, at) for at in wanted}

    def _save_snapshot(self, generation: Generation, slot: Slot) -> None:
        is_last = len(slot.tokens) >= max(generation.snapshots)
        self.cache.save_snapshot(slot, is_landmark=is_last and generation.is_landmark)

    def _awaits_prefix(self, generation: Generation, usable: int) -> bool:
        for other, slot in self._running.items():
            sequence = generation.reusable
            shared = min(shared_length(other.sequence, sequence), len(sequence) - 1)
            if shared >= usable + _WORTH_WAITING_FOR and shared > len(slot.tokens):
                if self._context.model.needs_snapshots:
                    other.snapshots.add(past_image(other.sequence, shared))
                return True
        return False

    def _encode_image(self, shares: dict[Generation, Share]) -> list[Generation]:
        """Encode the batch's image, if it has one. Returns its reply if that has failed."""
        generation, (_, _, tile) = next(iter(shares.items()))
        try:
            if tile and self._vision:
                self._vision.encoded(tile, generation.position(tile.span.start))
        except GlmtoolError as error:
            self._end(generation, Ending.FAILED, error)
            return [generation]
        return []

    def _decode(self, shares: dict[Generation, Share]) -> tuple[dict[Generation, Share], float]:
        """Returns what each reply had of the batch, and the time at which the model began it."""
        while True:
            try:
                return shares, self._run(shares)
            except CacheFullError:
                if not self.cache.make_room():
                    if not (any(s.draft for s in shares.values()) or self._set_newest_aside()):
                        raise
                    shares = self._batcher.shares(self._running, may_draft=False)

    def _count_reads(self, shares: dict[Generation, Share]) -> None:
        """Replies that share a batch share its misses, and divide its bytes."""
        if experts := self._context.model.expert_cache:
            size = sum(share.tokens for share in shares.values())
            for generation, share in shares.items():
                if share.tokens:
                    part = experts.last.bytes * share.tokens // size
                    generation.expert_reads += replace(experts.last, bytes=part)

    def _run(self, shares: dict[Generation, Share]) -> float:
        generation, (count, _, tile) = next(iter(shares.items()))
        if not (tile and self._vision):
            entries, started = entries_of(shares, self._running), time.perf_counter()
            # A prompt needs nearly every expert, so preferring some would only cost quality.
            self._context.decode(entries, may_prefer=not self._batcher.is_reading)
            return started
        slot, started = self._running[generation], time.perf_counter()
        rows, positions = self._vision.encoded(tile, generation.position(tile.span.start))
        part = slice(done := len(slot.tokens) - tile.span.start, done + count)
        self._context.decode_rows(slot.id, rows[part], positions[part])
        return started

    def _take(self, generation: Generation, share: Share, first: int) -> bool:
        """Use a reply's entries of the batch, which begin at `first`. True if it has advanced."""
        slot, sequence = self._running[generation], generation.sequence
        start, last = len(slot.tokens), first + share.tokens - 1
        if generation.is_scoring_prompt:
            for n in range(share.tokens):
                generation.score_prompt(start + n, self._context.logits_view(first + n))
        slot.tokens += sequence[start : start + share.tokens]
        if share.tile:  # text always follows an image
            return False
        if len(slot.tokens) in generation.snapshots:
            self._save_snapshot(generation, slot)
        is_read = len(slot.tokens) == len(sequence)
        try:
            if is_read:
                self._advance(generation, last)
                self._verify(generation, slot, share.draft, last)
            self._drafter.follow(slot.id, sequence, range(start, len(slot.tokens)), first)
        except Exception as error:  # one reply's guide must not end the others
            self._end(generation, Ending.FAILED, error)
        if len(slot.tokens) < start + share.tokens + len(share.draft):
            self.cache.drop_guesses(slot)
        if generation.going_back_to is not None and not generation.ending:
            generation.go_back(partial(Sampler, self._context))
            self.cache.rewind(slot, len(sequence) - 1)
            self._drafter.begin(slot.id)
        return is_read or generation.ending is not None

    def _set_newest_aside(self) -> bool:
        """Pause the newest reply until another ends, as the cache cannot hold them all."""
        if len(self._running) == 1:
            return False
        self._pause(generation := next(reversed(self._running)))
        self._set_aside.add(generation)
        return True

    def _verify(self, generation: Generation, slot: Slot, draft: Sequence[int], last: int) -> None:
        """Accept guesses for as long as they equal the sampled tokens."""
        for index, guess in enumerate(draft, last + 1):
            is_over = generation.ending or generation.going_back_to is not None
            if is_over or generation.sequence[-1] != guess:
                return
            slot.tokens.append(guess)
            generation.drafted_tokens += 1
            self._advance(generation, index)

    def _advance(self, generation: Generation, index: int) -> None:
        if generation.max_tokens == 0:
            self._end(generation, Ending.MAX_TOKENS)
            return
        token = generation.sample(index)
        if token in self._stop_ids:
            generation.stop_token = token
            self._end(generation, Ending.STOP_TOKEN)
            return
        generation.sequence.append(token)
        if generation.guide and not generation.guide.accept(token):
            self._end(generation, Ending.GUIDE)
        elif generation.going_back_to is not None:
            return
        elif generation.completion_tokens == generation.max_tokens:
            self._end(generation, Ending.MAX_TOKENS)
        elif len(generation.sequence) >= self._context.size:
            self._end(generation, Ending.CONTEXT_FULL)

    def _end(self, generation: Generation, ending: Ending, error: Exception | None = None) -> None:
        generation.end(ending, error)
        if generation in self._running:
            self.cache.release(self._running.pop(generation))
            self._set_aside.clear()
        elif generation in self._waiting:
            self._waiting.remove(generation)
            self._set_aside.discard(generation)
        if generation in self._suspects:
            self._suspects.remove(generation)


def _divergence(matches: list[Match], length: int) -> int | None:
    """Where a prompt parts from the closest sequence. None if it only continues or repeats one."""
    closest = max(match.shared for match in matches)
    sizes = [len(m.slot.tokens) for m in matches if m.shared == closest and m.slot.tokens]
    return closest if sizes and closest < min(length, *sizes) else None
