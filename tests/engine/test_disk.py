"""Every verb that runs a model, on one that does not fit in memory."""

import numpy as np
import pytest

from glmtool.chat import Chat, Hardware, Sampling
from glmtool.engine import disk
from glmtool.engine.drafts.payoff import Payoff
from glmtool.measure.sample_text import TEXT
from glmtool.release import imatrix, verify
from tests.support import portable, seeing
from tests.support.decoding import Benches
from tests.support.prepared import chat_options

HELLO = [{"role": "user", "content": "Hello, and how are you today?"}]
GREEDY = {"sampling": Sampling(temperature=0), "max_tokens": 24}
LONG = {"schema": {"type": "string", "minLength": 300}, **GREEDY}
EXACT = {"threads": 1, "gpu_layers": 0, "hardware": seeing.EXACT}
SHORT = {"context": 64, "chunks": 2, "threads": 1, "gpu_layers": 0}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["drafting", "seeing", "adapted"])
def test_a_reply_is_the_same_with_drafts_an_image_or_an_adapter(name, take_memory, reporter):
    path, options, messages = chat_options(name)
    with Chat(path, context=256, **EXACT, **options) as chat:
        right = chat.reply(messages, **LONG)
    take_memory()
    with Chat(path, context=256, reporter=reporter, **EXACT, **options) as chat:
        reply = chat.reply(messages, **LONG)
    assert reply.content == right.content and right.usage.expert_bytes_read == 0
    assert reply.usage.expert_bytes_read > 0 and 0 < reply.usage.expert_miss_share < 1
    assert "stay on the disk" in reporter.notices[0]
    assert reply.usage.drafted_tokens or name != "drafting"


def test_the_cache_on_disk_resumes_but_not_across_the_preference(take_memory):
    def reply(**flags):
        options = EXACT | {"hardware": Hardware(**flags), "context": 1024, "cache_dir": "states"}
        with Chat(portable.shared("4.5"), **options) as chat:
            return chat.reply([{"role": "user", "content": "ab " * 150}], **GREEDY)

    take_memory()
    first, second, third = reply(), reply(), reply(prefer_cached_experts=True)
    assert first.content == second.content
    assert first.usage.cached_tokens == third.usage.cached_tokens == 0 < second.usage.cached_tokens


def test_parallel_replies_are_each_as_alone_and_divide_the_bytes():
    prompts = np.random.default_rng(0).integers(0, 256, (3, 50)).tolist()
    with Benches(path := portable.shared("4.5")) as benches:
        right = [benches().run(prompt).tokens for prompt in prompts]
    with Benches(path, share_cached=0.5) as benches:
        bench = benches(slots=3, parallel=3)
        replies = [bench.start(prompts[0]), bench.engine.step(), *map(bench.start, prompts[1:])]
        del replies[1]
        bench.finish()
        read = bench.context.model.expert_cache.total.bytes
    assert [reply.tokens for reply in replies] == right
    assert sum(reply.expert_reads.bytes for reply in replies) == pytest.approx(read, abs=100)


def test_an_imatrix_has_the_same_bytes_and_never_prefers(take_memory, tmp_path):
    (text := tmp_path / "text.txt").write_text(TEXT)
    imatrix(path := portable.shared("4.5"), "right.gguf", text=text, **SHORT)
    take_memory()
    imatrix(path, "found.gguf", text=text, hardware=Hardware(prefer_cached_experts=True), **SHORT)
    assert (tmp_path / "found.gguf").read_bytes() == (tmp_path / "right.gguf").read_bytes()


@pytest.mark.parametrize("fits", [True, False])
def test_verify_reports_what_the_preference_costs(take_memory, monkeypatch, fits):
    def divergence(**flags):
        found = verify(path, baseline=path, hardware=Hardware(**flags), behaviour=False, **SHORT)
        return found.quality.kl_divergence

    path = portable.shared("4.5")
    monkeypatch.setattr(disk, "_PREFERENCE", 0.5)
    fits or take_memory()
    assert divergence(prefer_cached_experts=True) > 1e-3 > 10 * abs(divergence())


@pytest.mark.parametrize("flags", [{"mmap": False}, {"mlock": True}])
def test_flags_that_ask_for_all_weights_in_memory_are_obeyed(take_memory, flags, reporter):
    take_memory()
    options = {"gpu_layers": 0, "hardware": Hardware(**flags), "reporter": reporter}
    with Chat(portable.shared("4.5"), context=64, **options) as chat:
        assert chat.reply(HELLO, max_tokens=1).usage.expert_bytes_read == 0
    assert "swap" in reporter.warnings[0]


@pytest.mark.parametrize(
    ("rate", "guess_seconds", "drafts"), [(0.3, 0.8, False), (0.6, 0.9, False), (0.95, 0.6, True)]
)
def test_drafts_stop_when_their_reads_cost_more_than_they_gain(rate, guess_seconds, drafts):
    payoff, random, seconds, tokens, drafted = Payoff(), np.random.default_rng(0), 0, 0, 0
    for _ in range(2000):
        guesses = 3 * payoff.allows_drafts
        took = (1 + guesses * guess_seconds) * random.uniform(0.7, 1.3)
        gave = min(random.geometric(1 - rate), 1 + guesses)
        payoff.note_step(took, gave, has_guesses=bool(guesses))
        seconds, tokens, drafted = seconds + took, tokens + gave, drafted + bool(guesses)
    assert (drafted > 1000) if drafts else (drafted < 100)
    assert seconds / tokens < (0.9 if drafts else 1.03)
