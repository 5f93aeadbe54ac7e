"""With a shortlist, the choice is the one that llama.cpp makes from the whole vocabulary."""

from contextlib import closing

import numpy as np
import pytest

from glmtool.convert import convert
from glmtool.native import sampler
from glmtool.native.context import BatchToken, Context
from glmtool.native.model import Model
from glmtool.native.sampler import Sampler
from glmtool.native.shortlist import shortlist
from glmtool.options.sampling import Sampling
from tests.support import synthetic

ROWS = 20_000


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    folder = synthetic.checkpoint(tmp_path_factory.mktemp("wide"), vocab_size=ROWS)
    path = convert(folder, folder).files[0].path
    with closing(Model(path)) as model, closing(Context(model, 64, 1)) as context:
        context.decode([BatchToken(0, n, n % 3, True) for n in range(40)])
        yield context


@pytest.mark.parametrize("share_allowed", [None, 0.99, 0.45, 0.001])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0},
        {"temperature": 0, "repeat_penalty": 3},
        {"temperature": 5, "top_k": 3, "presence_penalty": 9, "frequency_penalty": 1},
        {"presence_penalty": -4},
        {"repeat_penalty": 0.2},
        {"temperature": 0, "dry_multiplier": 50, "dry_allowed_length": 1, "repeat_last_n": 0},
        {"top_k": 0, "typical_p": 0.5},
        {"top_k": 5000, "top_p": 1, "min_p": 0},
    ],
)
def test_the_same_tokens_are_sampled(context, monkeypatch, options, share_allowed):
    allowed = share_allowed and np.random.default_rng(0).random(ROWS) < share_allowed

    def sampled():
        with closing(Sampler(context, Sampling(seed=1, **options), range(64))) as chain:
            return [chain.sample(index, allowed) for index in range(40)]

    found = sampled()
    monkeypatch.setattr(sampler, "_candidates_needed", lambda *_: None)
    assert found == sampled()


@pytest.mark.parametrize("size", [16384, 50257, 151552, 154880])
def test_a_shortlist_is_short_and_has_the_likeliest_wherever_they_lie(size):
    logits = np.random.default_rng(size).standard_normal(size, np.float32)
    assert len(shortlist(logits, 40, None)) < 60
    logits[-30:] = np.arange(10, 40)
    assert set(np.argsort(logits)[-40:]) <= set(shortlist(logits, 40, None))


def test_logits_that_are_no_numbers_are_left_to_llama_cpp():
    assert shortlist(np.full(ROWS, np.nan, np.float32), 40, None) is None
