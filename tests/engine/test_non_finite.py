"""A sequence whose values become NaN fails alone, and every other reply is a cold run's."""

import numpy as np
import pytest
from gguf import GGUFReader

from glmtool.chat import Chat, Hardware
from glmtool.engine.engine import NonFiniteError
from tests.support import portable
from tests.support.cases import only_first
from tests.support.decoding import Benches
from tests.support.overflow import POISON, POISON_ID, overflowing

TEXT = np.random.default_rng(0).integers(0, 100, 900).tolist()


def with_a_nan_embedding(path):
    tensors = GGUFReader(path, "r+").tensors
    next(t for t in tensors if t.name == "token_embd.weight").data[POISON_ID] = np.nan
    return path


@pytest.fixture(scope="module", params=only_first(2, ["q4_k_m", "f32", *portable.CACHES]))
def model(request, tmp_path_factory):
    """A file, and whether to run it with an F32 cache and no flash attention."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param not in portable.CACHES:
        return overflowing(folder, request.param), False
    return with_a_nan_embedding(portable.converted(folder, request.param)), True


@pytest.fixture
def bench(model):
    with Benches(*model) as benches:
        yield benches


def assert_right(bench, *generations):
    for generation in generations:
        cold = bench().run(generation.sequence[: generation.prompt_tokens], max_tokens=8)
        assert (generation.error, generation.tokens) == (None, cold.tokens)
        assert np.isfinite(generation.logits).all()


# The longer prompt takes more than one batch.
@pytest.mark.parametrize(("length", "comes_first"), [(20, True), (520, False)])
def test_only_the_poisoned_reply_fails(bench, length, comes_first):
    shared, poisoned = bench(slots=6, parallel=4), [POISON_ID, *TEXT[:length]]
    idle = shared.run(TEXT[50:90], max_tokens=8)
    bad = [shared.start(poisoned)] if comes_first else []
    streaming = shared.start(TEXT[:30], max_tokens=8)
    shared.engine.step()
    bad += [shared.start([*TEXT[:30], *poisoned])]
    reading = shared.start(TEXT[100:200], max_tokens=8)
    shared.finish()
    later = shared.run([*idle.sequence, *TEXT[:80]], max_tokens=8)
    assert {(type(each.error), each.completion_tokens) for each in bad} == {(NonFiniteError, 0)}
    assert_right(bench, streaming, reading, later)


def test_it_leaves_no_cell_behind(bench, monkeypatch):
    shared = bench(slots=2)
    bad = shared.start([*TEXT[:100], POISON_ID, *TEXT[:100]])
    shared.finish()
    monkeypatch.setattr(shared.context.memory, "wipe", lambda: pytest.fail("a NaN was still there"))
    later = shared.run(TEXT[:100], max_tokens=8)
    assert (type(bad.error), later.cached_tokens) == (NonFiniteError, 0)
    assert_right(bench, later)


def test_the_cells_of_a_cancelled_one_fail_nobody(bench):
    shared = bench(slots=2)
    bad = shared.start([*TEXT[:40], POISON_ID, *TEXT])
    shared.engine.step()
    shared.engine.cancel(bad)
    assert_right(bench, shared.run(TEXT[100:200], max_tokens=8))


def test_the_error_names_a_remedy_that_works(tmp_path):
    path, poisoned = overflowing(tmp_path), [{"role": "user", "content": f"a {POISON} b"}]
    with Chat(path) as chat, pytest.raises(NonFiniteError) as raised:
        chat.reply(poisoned, max_tokens=2)
    assert "-ctk bf16 -ctv bf16" in raised.value.remedy
    with Chat(path, hardware=Hardware(cache_type_k="bf16", cache_type_v="bf16")) as chat:
        assert chat.reply(poisoned, max_tokens=2).usage.prompt_tokens
