"""Whatever the cache did before, the logits are a cold run's, for each kind of memory."""

from itertools import product

import numpy as np
import pytest

from glmtool.chat import Chat
from glmtool.engine.tokens import shared_length
from tests.support import judges, portable
from tests.support.cases import sampled
from tests.support.decoding import Benches

TEXT = np.random.default_rng(0).integers(0, 256, 2000).tolist()


def memories(*usual):
    """Run a test on each kind of memory: by default on these, and on the rest if exhaustive."""
    cases = sampled(portable.CACHES, usual.__contains__)
    return pytest.mark.parametrize("path", cases, indirect=True)


@pytest.fixture
def path(request):
    return portable.shared(request.param)


@pytest.fixture
def bench(path):
    with Benches(path) as benches:
        yield benches


def assert_as_cold(bench, generation):
    prompt = generation.sequence[: generation.prompt_tokens]
    cold = bench().run(prompt, max_tokens=generation.max_tokens, snapshots=set())
    # After a token that rounding has decided, the two have read different text.
    same = shared_length(generation.tokens, cold.tokens) + 1
    warm_logits, cold_logits = (np.array(each.logits[:same]) for each in (generation, cold))
    assert judges.error(warm_logits, cold_logits) < portable.cache_tolerance()


# Only the longer text is enough for a window's cells to be used again.
USUAL = [("plain", 1, 400), ("sparse", 3, 400), ("window", 3, 1400), ("hybrid", 1, 400)]
CASES = sampled(product(portable.CACHES, [1, 3], [400, 1400]), lambda *case: case in USUAL)


@pytest.mark.parametrize(("path", "slots", "length"), CASES, indirect=["path"])
def test_reuse_trimming_and_a_restored_snapshot(bench, slots, length):
    warm = bench(slots)
    first = warm.run(TEXT[:200])
    continued = warm.run([*first.sequence, *TEXT[200:length]])
    again = warm.run(continued.sequence[: continued.prompt_tokens])
    edited = warm.run([*TEXT[:197], 300, 301])
    unrelated = warm.run([*TEXT[:100], 300, 301])
    assert continued.cached_tokens == len(first.sequence) - 1
    assert again.cached_tokens >= continued.prompt_tokens - 8
    assert edited.cached_tokens in (192, 197)
    for generation in (continued, again, edited, unrelated):
        assert_as_cold(bench, generation)


@memories("plain", "hybrid")
def test_requests_that_arrive_together_compute_their_common_beginning_once(bench):
    shared = bench(slots=4, parallel=4)
    replies = [shared.start([*TEXT[:301], *[300 + n] * 20]) for n in range(4)]
    shared.finish()
    assert [reply.cached_tokens for reply in replies] == [0, 301, 301, 301]
    for reply in replies:
        assert_as_cold(bench, reply)


@memories("window")
def test_any_mix_of_forks_cancellations_and_crowding(bench):
    random, shared = np.random.default_rng(1), bench(slots=5, parallel=3, size=512)
    generations = [shared.run(TEXT[:100])]
    for _ in range(40):
        earlier = generations[random.integers(len(generations))].sequence
        kept = earlier[: random.choice([400, 400, random.integers(1, 300)])]
        generations.append(shared.start([*kept, *random.integers(0, 256, random.integers(1, 90))]))
        for _ in range(random.integers(8)):
            if not shared.engine.is_idle:
                shared.engine.step()
        if random.random() < 0.2:
            shared.engine.cancel(generations[random.integers(len(generations))])
    shared.finish()
    whole = [each for each in generations if each.completion_tokens == each.max_tokens]
    assert sum(each.cached_tokens > 0 for each in whole) > 10
    for generation in whole:
        assert_as_cold(bench, generation)


@memories("window")
def test_a_new_conversation_reuses_the_system_prompt(path):
    system = {"role": "system", "content": "x" * 900}
    with Chat(path, context=2048, threads=1) as chat:
        for question in ("a" * 900, "b"):
            reply = chat.reply([system, {"role": "user", "content": question}], max_tokens=1)
    assert reply.usage.cached_tokens > 900


@memories("window")
def test_a_retry_after_a_short_message_costs_only_that_message(bench):
    warm = bench()
    prompt = [*warm.run(TEXT[:50], max_tokens=300).sequence, 1, 2]
    warm.run(prompt, max_tokens=600)
    retried = warm.run(prompt)
    assert retried.cached_tokens >= len(prompt) - 8
    assert_as_cold(bench, retried)


@memories("plain", "window")
def test_a_full_cache_keeps_most_of_an_idle_conversation(bench):
    shared = bench(slots=2, size=1536)
    shared.run(TEXT[:1300])
    shared.run([300] * 280)
    assert shared.run(TEXT[:1300]).cached_tokens > 900
