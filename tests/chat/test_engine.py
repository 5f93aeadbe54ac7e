"""On a random model, whose every token depends on the whole cache."""

import signal
from contextlib import closing

import numpy as np
import pytest

from glmtool.chat import Sampling
from glmtool.chat.engine import Engine
from glmtool.convert import convert
from glmtool.native.context import BATCH_SIZE, Context
from glmtool.native.model import Model

GREEDY = Sampling(temperature=0)
LONG = np.random.default_rng(0).integers(0, 256, BATCH_SIZE + 100).tolist()


@pytest.fixture
def engine(checkpoint):
    contexts = []

    def make(slots=1):
        contexts.append(Context(model, 1024, 1, slots=slots, exact=True))
        return Engine(contexts[-1], stop_ids=())

    with closing(Model(convert(checkpoint).files[0].path)) as model:
        yield make
        for context in contexts:
            context.close()


def run(engine, *prompts):
    generations = [engine.start(prompt, GREEDY, 12) for prompt in prompts]
    while not all(generation.ending for generation in generations):
        engine.step()
    return generations


@pytest.mark.parametrize(
    ("prompt", "cached"),
    [(LONG, len(LONG) - 1), (LONG[:50], 49), ([*LONG[:70], 300, 301], 70), ([300, *LONG], 0)],
)
def test_a_warm_cache_gives_the_reply_of_a_cold_one(engine, prompt, cached):
    warm = engine()
    run(warm, LONG)
    (reused,), (cold,) = run(warm, prompt), run(engine(), prompt)
    assert reused.cached_tokens == cached
    assert reused.tokens == cold.tokens


def test_replies_in_one_batch_equal_their_solo_runs(engine):
    prompts = [LONG, LONG[7:30], [5]]
    together = [generation.tokens for generation in run(engine(slots=3), *prompts)]
    assert together == [run(engine(), prompt)[0].tokens for prompt in prompts]
    assert len(set(map(tuple, together))) == 3


def test_a_long_prefill_does_not_hold_up_another_reply(engine):
    both = engine(slots=2)
    both.start(LONG, GREEDY, 1)
    short = both.start([5], GREEDY, 1)
    assert both.step() == [short]


def test_ctrl_c_inside_a_prefill_leaves_the_cache_right(engine, monkeypatch):
    interrupted, process = engine(), Context._process

    def press_ctrl_c(context):
        signal.raise_signal(signal.SIGINT)
        return process(context)

    generation = interrupted.start(LONG, GREEDY, 12)
    interrupted.step()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Context, "_process", press_ctrl_c)
        interrupted.step()
    interrupted.cancel(generation)
    (resumed,) = run(interrupted, LONG)
    assert resumed.cached_tokens == BATCH_SIZE
    assert resumed.tokens == run(engine(), LONG)[0].tokens
