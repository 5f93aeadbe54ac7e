"""On a random model, whose every token depends on the whole cache."""

import signal

import numpy as np
import pytest

from glmtool.native.context import Context
from glmtool.options.hardware import BATCH_SIZE
from tests.support.decoding import Benches

LONG = np.random.default_rng(0).integers(0, 256, BATCH_SIZE + 100).tolist()


@pytest.fixture
def bench(tiny):
    with Benches(tiny.path) as benches:
        yield benches


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize(
    ("prompt", "cached", "diverged_at"),
    [
        (LONG, len(LONG) - 1, None),
        (LONG[:50], 49, None),
        ([*LONG[:70], 300, 301], 70, 70),
        ([300, *LONG], 0, 0),
    ],
)
def test_a_warm_cache_gives_the_reply_of_a_cold_one(bench, slots, prompt, cached, diverged_at):
    warm = bench(slots)
    warm.run(LONG)
    reused = warm.run(prompt)
    assert (reused.cached_tokens, reused.diverged_at) == (cached, diverged_at)
    assert reused.tokens == bench().run(prompt).tokens


@pytest.mark.parametrize(("parallel", "size"), [(3, 2048), (2, 2048), (3, 768)])
def test_replies_in_one_batch_equal_their_solo_runs_even_when_they_do_not_fit(
    bench, parallel, size
):
    prompts, shared = [LONG, LONG[7:330], [5]], bench(4, parallel, size)
    together = [shared.start(prompt, max_tokens=100) for prompt in prompts]
    shared.finish()
    assert [each.tokens for each in together] == [
        bench().run(p, max_tokens=100).tokens for p in prompts
    ]
    assert len({each.tokens.tobytes() for each in together}) == 3


def test_a_long_prefill_does_not_hold_up_another_reply(bench):
    both = bench(slots=2, parallel=2)
    long, short = both.start(LONG), both.start([5])
    assert both.engine.step() == [short]
    both.engine.cancel(long)
    assert 0 < both.run(LONG).cached_tokens < 100


def test_a_common_beginning_is_computed_once(bench):
    shared = bench(slots=4, parallel=4)
    replies = [shared.start([*LONG, 300 + n]) for n in range(4)]
    shared.finish()
    assert [reply.cached_tokens for reply in replies] == [0, *[len(LONG)] * 3]


def test_side_requests_do_not_evict_the_main_conversation(bench):
    shared = bench(slots=3)
    main = shared.run(LONG)
    for side in range(20):
        assert shared.run([*LONG[:40], 300, side, 1, 2, 3]).cached_tokens >= 40
    assert shared.run([*main.sequence, 1]).cached_tokens == len(main.sequence) - 1


def test_a_full_cache_gives_up_only_the_end_of_an_idle_conversation(bench):
    shared = bench(slots=2, size=768)
    shared.run(LONG)
    shared.run([300] * 160)
    assert 400 < shared.run(LONG).cached_tokens < len(LONG) - 1


def test_a_guide_that_fails_ends_only_its_own_reply(bench):
    class Broken:
        def choose(self):
            raise ValueError

    both = bench(slots=2, parallel=2)
    broken, sound = both.start([5]), both.start([6])
    broken.guide = Broken()
    both.finish()
    assert (type(broken.error), sound.completion_tokens) == (ValueError, 12)


def test_ctrl_c_inside_a_prefill_leaves_the_cache_right(bench, monkeypatch):
    interrupted, process = bench(), Context._process

    def press_ctrl_c(context):
        signal.raise_signal(signal.SIGINT)
        return process(context)

    generation = interrupted.start(LONG)
    interrupted.engine.step()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Context, "_process", press_ctrl_c)
        interrupted.engine.step()
    interrupted.engine.cancel(generation)
    resumed = interrupted.run(LONG)
    assert resumed.cached_tokens == BATCH_SIZE
    assert resumed.tokens == bench().run(LONG).tokens


def test_a_branch_that_its_conversation_has_left_goes_first(bench):
    shared = bench(slots=3, size=1024)
    shared.run(LONG[:100], max_tokens=600)
    live = shared.run([*LONG[:99], *[300] * 200])
    shared.run([301] * 200)
    assert shared.run(live.sequence).cached_tokens == len(live.sequence) - 1


def test_a_reply_that_was_set_aside_blocks_no_other(bench):
    shared = bench(slots=4, parallel=4, size=1024)
    first, _ = shared.start(LONG, max_tokens=300), shared.start([300] * 600)
    for _ in range(30):
        shared.engine.step()
    small = shared.start([5])
    while small.ending is None:
        shared.engine.step()
    assert first.ending is None
