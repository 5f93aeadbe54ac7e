"""The decode loop: one batched step over every reply in progress."""

from collections.abc import Collection, Sequence

from ...native.context import Context, Entry
from ...native.sampler import Sampler, Sampling
from ...report import GlmtoolError
from .generation import Ending, Generation, Guide


class ContextFullError(GlmtoolError):
    """The prompt leaves no room for a reply."""


class Engine:
    def __init__(self, context: Context, stop_ids: Collection[int]) -> None:
        self._context = context
        self._stop_ids = frozenset(stop_ids)
        # What each slot's cache is known to hold. An interrupted step may leave more in it,
        # which is why `start` always trims.
        self._cached: list[list[int]] = [[] for _ in range(context.slots)]
        self._running: dict[int, Generation] = {}

    def start(
        self,
        prompt: Sequence[int],
        sampling: Sampling,
        max_tokens: int | None,
        guide: Guide | None = None,
    ) -> Generation:
        """Begin a reply in the free slot whose cache has the most of its prompt."""
        if not prompt:
            raise GlmtoolError("The prompt is empty, so there is nothing to continue.")
        if len(prompt) >= self._context.size:
            raise ContextFullError(
                f"The context is full: the prompt has {len(prompt):,} tokens, and the context "
                f"holds {self._context.size:,}. Shorten it, or raise -c."
            )
        free = (slot for slot in range(self._context.slots) if slot not in self._running)
        shared = {slot: _shared_length(self._cached[slot], prompt) for slot in free}
        slot = max(shared, key=shared.__getitem__)
        cached = self._cached[slot]
        del cached[min(shared[slot], len(prompt) - 1) :]  # the last token must give logits again
        del cached[self._context.trim(slot, len(cached)) :]
        self._running[slot] = generation = Generation(
            slot=slot,
            sampler=Sampler(self._context, sampling, prompt),
            guide=guide,
            max_tokens=max_tokens,
            prompt_tokens=len(prompt),
            cached_tokens=len(cached),
            pending=list(prompt[len(cached) :]),
        )
        return generation

    def step(self) -> list[Generation]:
        """Decode one batch. Returns the replies that gained a token or ended."""
        entries: list[Entry] = []
        taken: dict[Generation, int] = {}
        # Shortest first, so that a long prefill takes only what the other replies leave.
        for generation in sorted(self._running.values(), key=lambda each: len(each.pending)):
            slot, pending = generation.slot, generation.pending
            start, last = len(self._cached[slot]), len(pending) - 1
            count = taken[generation] = min(len(pending), self._context.batch_size - len(entries))
            entries += [Entry(slot, start + n, pending[n], n == last) for n in range(count)]
        self._context.decode(entries)

        advanced, index = [], -1
        for generation, count in taken.items():
            index += count
            self._cached[generation.slot] += generation.pending[:count]
            del generation.pending[:count]
            if not generation.pending:
                advanced.append(generation)
                try:
                    self._advance(generation, index)
                except Exception as error:  # one reply's guide must not end the others
                    generation.error = error
                    self._end(generation, Ending.FAILED)
        return advanced

    def cancel(self, generation: Generation) -> None:
        if self._running.get(generation.slot) is generation:
            self._end(generation, Ending.CANCELLED)

    def cancel_all(self) -> None:
        for generation in list(self._running.values()):
            self.cancel(generation)

    def _advance(self, generation: Generation, index: int) -> None:
        token = generation.sample(index)
        if token in self._stop_ids:
            generation.stop_token = token
            self._end(generation, Ending.STOP_TOKEN)
            return
        generation.tokens.append(token)
        generation.pending.append(token)
        if generation.guide and not generation.guide.accept(token):
            self._end(generation, Ending.GUIDE)
        elif len(generation.tokens) == generation.max_tokens:
            self._end(generation, Ending.MAX_TOKENS)
        elif generation.prompt_tokens + len(generation.tokens) >= self._context.size:
            self._end(generation, Ending.CONTEXT_FULL)

    def _end(self, generation: Generation, ending: Ending) -> None:
        generation.ending = ending
        del self._running[generation.slot]
        generation.sampler.close()


def _shared_length(cached: Sequence[int], prompt: Sequence[int]) -> int:
    pairs = enumerate(zip(cached, prompt, strict=False))
    return next((n for n, (old, new) in pairs if old != new), min(len(cached), len(prompt)))
