"""A reply that takes tokens back goes on as if it had never written them."""

import pytest

from tests.support import judges, portable

from .test_cache import TEXT, bench, memories, path  # noqa: F401


class Regretting:
    """A guide that goes back to token 5, once."""

    def __init__(self, generation):
        self.generation, self.first_try = generation, None

    def choose(self):
        return None

    def biases(self):
        return {}

    def accept(self, token):
        if self.generation.completion_tokens == 20 and not self.first_try:
            self.first_try, self.generation.going_back_to = self.generation.tokens, 5
        return True


@memories("plain", "hybrid", "window")
@pytest.mark.parametrize("drafts", [{}, {"lookup": True, "longest": 4}], ids=["alone", "drafts"])
def test_the_logits_are_those_of_the_first_try(bench, drafts):  # noqa: F811
    running = bench(**drafts)
    generation = running.start(TEXT[:40] * 3, max_tokens=24, presence_penalty=0.1)
    generation.guide = guide = Regretting(generation)
    running.finish()
    assert (generation.error, generation.completion_tokens) == (None, 24)
    first, again = generation.logits[5], generation.logits[20]
    assert judges.error(again[None], first[None]) < portable.cache_tolerance()
    assert generation.tokens[:6] == guide.first_try[:6]
