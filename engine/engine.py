"""The decode loop: one batched step over every reply in progress."""

import time
from collections.abc import Collection

from ..native.context import BatchToken, CacheFullError, Context
from ..native.sampler import Sampler
from ..report import LlamaError
from .cache import Cache, Match, Slot, shared_length
from .generation import Ending, Generation
from .lookup import Lookup
from .room import require_room

_WORTH_WAITING_FOR = 32  # tokens of a prefix that another reply is about to compute
_SHARED_STEP_SECONDS = 0.25
_LEAST_PREFILL = 32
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
        lookup: bool = False,
    ) -> None:
        """`parallel` replies run at once, each in one of the context's slots. Others wait."""
        self._context, self._cache = context, Cache(context)
        self._stop_ids, self._parallel = frozenset(stop_ids), parallel
        # A wrong guess must be trimmed from the cache.
        self._looks_up = lookup and not context.model.needs_snapshots
        self._waiting: list[Generation] = []
        self._running: dict[Generation, Slot] = {}
        self._set_aside: set[Generation] = set()
        self._shared_prefill = _LEAST_PREFILL
        self._suspects: list[Generation] = []
        """Replies that were in a batch with non-finite logits. Each next runs alone, in turn."""
        self._admitted_since_clear = 0

    @property
    def is_idle(self) -> bool:
        return not (self._running or self._waiting)

    def start(self, generation: Generation) -> None:
        require_room(len(generation.sequence), self._context.size)
        self._waiting.append(generation)

    def step(self) -> list[Generation]:
        """Decode one batch. Returns the replies that gained tokens or ended."""
        if self._waiting:
            self._admit()
        counts, drafts = self._decode()
        if not self._context.has_finite_logits():
            return self._isolate()
        advanced, index = [], -1
        for generation, count in counts.items():
            index += count
            slot, draft = self._running[generation], drafts.get(generation, ())
            if generation.is_scoring_prompt:
                for n in range(count):
                    logits = self._context.logits_view(index - count + 1 + n)
                    generation.score_prompt(len(slot.tokens) + n, logits)
            slot.tokens += generation.sequence[len(slot.tokens) : len(slot.tokens) + count]
            if count and len(slot.tokens) in generation.snapshots:
                self._save_snapshot(generation, slot)
            if len(slot.tokens) == len(generation.sequence):
                advanced.append(generation)
                try:
                    self._advance(generation, index)
                    if draft:
                        self._verify(generation, slot, draft, index)
                except Exception as error:  # one reply's guide must not end the others
                    self._end(generation, Ending.FAILED, error)
            index += len(draft)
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
        self._cache.clear()
        self._set_aside.clear()
        self._admitted_since_clear = 0

    def _pause(self, generation: Generation) -> None:
        """Return a running reply to the front of the queue. Its slot keeps its tokens."""
        self._cache.release(self._running.pop(generation))
        self._waiting.insert(0, generation)

    def _admit(self) -> None:
        for generation in list(self._waiting):
            if self._suspects and generation is not self._suspects[0]:
                continue
            if len(self._running) == self._parallel:
                return
            if generation in self._set_aside:
                continue
            matches = self._cache.matches(sequence := generation.reusable)
            if self._awaits_prefix(generation, max(match.usable for match in matches)):
                continue
            parted_at = _divergence(matches, len(sequence))
            self._waiting.remove(generation)
            self._admitted_since_clear += 1
            self._running[generation] = slot = self._cache.claim(matches, generation.prompt_tokens)
            self._plan_snapshots(generation, slot, parted_at or 0)
            if generation.sampler is None:  # it may have run before, and been set aside
                generation.begin(Sampler(self._context, generation.sampling, generation.sequence))
                generation.lookup = Lookup(self._stop_ids) if self._looks_up else None
                generation.cached_tokens, generation.diverged_at = len(slot.tokens), parted_at

    def _plan_snapshots(self, generation: Generation, slot: Slot, parted_at: int) -> None:
        wanted, cached, length = generation.snapshots, len(slot.tokens), generation.prompt_tokens
        if not self._context.model.needs_snapshots:
            wanted.clear()
            return
        saved = slot.snapshots[-1].length if slot.snapshots else 0
        if (
            saved < max(wanted, default=0) <= cached < length
        ):  # a short message: this is near enough
            self._save_snapshot(generation, slot)
        if parted_at >= cached + _WORTH_WAITING_FOR:
            wanted.add(parted_at)  # other prompts may diverge here too
        if length - cached >= _LONG_PREFILL:
            wanted.update(cached + (length - cached) * quarter // 4 for quarter in (2, 3))

    def _save_snapshot(self, generation: Generation, slot: Slot) -> None:
        is_last = len(slot.tokens) >= max(generation.snapshots)
        self._cache.save_snapshot(slot, is_landmark=is_last and generation.is_landmark)

    def _awaits_prefix(self, generation: Generation, usable: int) -> bool:
        for other, slot in self._running.items():
            sequence = generation.reusable
            shared = min(shared_length(other.sequence, sequence), len(sequence) - 1)
            if shared >= usable + _WORTH_WAITING_FOR and shared > len(slot.tokens):
                if self._context.model.needs_snapshots:
                    other.snapshots.add(shared)
                return True
        return False

    def _decode(self) -> tuple[dict[Generation, int], dict[Generation, list[int]]]:
        """Returns how many tokens of each reply were read, and the guesses read after them."""
        may_draft = self._looks_up and not self._suspects
        while True:
            is_reading = any(len(g.sequence) > len(s.tokens) + 1 for g, s in self._running.items())
            counts = self._shares() if is_reading else dict.fromkeys(self._running, 1)
            drafts = self._drafts() if may_draft and not is_reading else {}
            entries = []
            for generation, count in counts.items():
                slot, sequence = self._running[generation], generation.sequence
                # Even in the middle of a prompt: the logits show at once if it has overflowed.
                last, wants_all = len(slot.tokens) + count - 1, generation.is_scoring_prompt
                for n in range(len(slot.tokens), last + 1):
                    entries.append(BatchToken(slot.id, n, sequence[n], wants_all or n == last))
                for n, guess in enumerate(drafts.get(generation, ()), last + 1):
                    entries.append(BatchToken(slot.id, n, guess, True))
            started = time.perf_counter()
            try:
                self._context.decode(entries)
            except CacheFullError:
                if self._cache.make_room():
                    continue
                if not (drafts or self._set_newest_aside()):
                    raise
                may_draft = False
                continue
            if len(entries) >= _LEAST_PREFILL:
                rate = len(entries) / (time.perf_counter() - started)
                self._shared_prefill = max(int(rate * _SHARED_STEP_SECONDS), _LEAST_PREFILL)
            return counts, drafts

    def _drafts(self) -> dict[Generation, list[int]]:
        drafts, room = {}, self._context.batch_size - len(self._running)
        for generation in self._running:
            sequence = generation.sequence
            left = self._context.size - len(sequence)
            if generation.max_tokens is not None:
                left = min(left, generation.max_tokens - generation.completion_tokens)
            assert generation.lookup
            if draft := generation.lookup.draft(sequence, min(left - 1, room)):
                drafts[generation] = draft
                room -= len(draft)
        return drafts

    def _shares(self) -> dict[Generation, int]:
        """Divide a batch among the replies, shortest first. Prefill is brief while one streams."""
        unread = {g: len(g.sequence) - len(slot.tokens) for g, slot in self._running.items()}
        room = self._context.batch_size
        if min(unread.values()) == 1:
            room = min(room, len(unread) + self._shared_prefill)
        counts, spare_outputs = {}, self._context.outputs - len(unread)
        for generation in sorted(unread, key=unread.__getitem__):
            done = len(self._running[generation].tokens)
            to_snapshots = (at - done for at in generation.snapshots if at > done)
            counts[generation] = min(unread[generation], room, *to_snapshots)
            if generation.is_scoring_prompt:
                counts[generation] = min(counts[generation], 1 + spare_outputs)
                spare_outputs -= max(counts[generation] - 1, 0)
            room -= counts[generation]
        return counts

    def _set_newest_aside(self) -> bool:
        """Pause the newest reply until another ends, as the cache cannot hold them all."""
        if len(self._running) == 1:
            return False
        self._pause(generation := next(reversed(self._running)))
        self._set_aside.add(generation)
        return True

    def _verify(self, generation: Generation, slot: Slot, draft: list[int], index: int) -> None:
        """Accept guesses for as long as they equal the sampled tokens, and trim the rest."""
        accepted = 0
        for guess in draft:
            if generation.ending or generation.sequence[-1] != guess:
                self._context.trim(slot.id, len(slot.tokens))
                break
            slot.tokens.append(guess)
            accepted += 1
            self._advance(generation, index + accepted)
        assert generation.lookup
        generation.lookup.judge(len(draft), accepted)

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
        elif generation.completion_tokens == generation.max_tokens:
            self._end(generation, Ending.MAX_TOKENS)
        elif len(generation.sequence) >= self._context.size:
            self._end(generation, Ending.CONTEXT_FULL)

    def _end(self, generation: Generation, ending: Ending, error: Exception | None = None) -> None:
        generation.end(ending, error)
        if generation in self._running:
            self._cache.release(self._running.pop(generation))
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
