"""The MTP layer and a small model as sources of guesses."""

from functools import cache
from itertools import product

import numpy as np
import pytest

from glmtool.chat import Chat, Hardware, Sampling
from glmtool.convert import convert
from glmtool.engine import main_memory, stored
from glmtool.engine.drafts import length
from glmtool.engine.drafts.length import Acceptance, StepTimes, best_length, usual_costs
from glmtool.model.model_file import open_whole_model
from glmtool.report import GlmtoolError
from tests.support import judges, mtp, published, reference
from tests.support.cases import only_first, sampled
from tests.support.decoding import Benches

from .test_cache import assert_as_cold
from .test_stored import process

TEXT = np.random.default_rng(0).integers(0, 256, 1500).tolist()
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def drafting(tmp_path_factory):
    return cache(lambda case: mtp.with_a_good_layer(tmp_path_factory.mktemp("mtp"), case))


def first_guesses(drafter, monkeypatch):
    """Collects the logits of each draft's first guess, by position."""
    found, context, guess = {}, drafter._context, drafter._guess
    decode, starts = context.decode, set()

    def guessing(requests, lengths):
        starts.clear()
        starts.update(len(request.sequence) - 1 for request in requests)
        return guess(requests, lengths)

    def decoding(entries, hidden):
        decode(entries, hidden)
        if entries[-1].wants_logits and entries[-1].position in starts:
            found[entries[-1].position] = context.logits(len(entries) - 1)

    monkeypatch.setattr(context, "decode", decoding)
    monkeypatch.setattr(drafter, "_guess", guessing)
    return found


@pytest.mark.parametrize("case", mtp.FAMILIES)
def test_the_layers_logits_are_torchs(drafting, monkeypatch, case):
    path, judge = drafting(case)
    with Benches(path, mtp=True) as benches:
        bench = benches(mtp=True)
        found = first_guesses(bench.drafter, monkeypatch)
        first = bench.run(TEXT[:30], max_tokens=20)
        second = bench.run([*first.sequence, *TEXT[30:50]], max_tokens=20)
    assert second.cached_tokens == 49 and len(found) > 8
    error = judges.error(np.array([*found.values()]), judge(list(second.sequence))[[*found]])
    print(f"error {error:.1e}")
    assert error < 1e-4


@pytest.mark.parametrize(
    ("case", "source"),
    sampled(
        product(mtp.FAMILIES, ["mtp", "mtp and lookup", "small"]),
        lambda *case: case in [("4.5", "small"), ("5.3-flash", "mtp and lookup")],
    ),
)
def test_replies_are_the_same_under_forks_and_crowding(drafting, case, source):
    path, small = drafting(case)[0], open_whole_model(drafting("4.5")[0])
    drafts = {"small": small} if source == "small" else {"mtp": True, "lookup": source != "mtp"}
    random = np.random.default_rng(1)
    with Benches(path, mtp=True) as benches:
        shared, plain = benches(slots=4, parallel=3, size=512, **drafts), benches()
        generations = [shared.run(TEXT[:150], max_tokens=30)]
        for _ in range(12):
            earlier = generations[random.integers(len(generations))].sequence
            kept = earlier[: random.choice([300, random.integers(1, 200)])]
            prompt = [*kept, *random.integers(0, 256, random.integers(1, 60))]
            generations.append(shared.start(prompt, max_tokens=30))
            for _ in range(random.integers(12)):
                shared.engine.step()
        shared.finish()
        for found in generations:
            expected = plain.run(found.sequence[: found.prompt_tokens], max_tokens=30)
            assert found.tokens == expected.tokens
            assert judges.error(np.array(found.logits), np.array(expected.logits)) < 1e-4
    # The small model is the 4.5 one. It is wrong about the others, which tests the rollback.
    if source != "small" or case == "4.5":
        assert sum(each.drafted_tokens for each in generations) > 100


@pytest.mark.parametrize("case", only_first(1, mtp.FAMILIES))
def test_a_useless_layer_is_seldom_run(tmp_path, monkeypatch, case):
    mtp.add_mtp_shard(tmp_path, reference.saved(tmp_path, case))
    with Benches(convert(tmp_path, tmp_path, outtype="f32").files[0].path, mtp=True) as benches:
        bench, read = benches(mtp=True), []
        decode = bench.drafter._context.decode
        counting = lambda entries, hidden: read.extend(entries) or decode(entries, hidden)  # noqa: E731
        monkeypatch.setattr(bench.drafter._context, "decode", counting)
        assert (
            bench.run(TEXT[:9], max_tokens=300).tokens
            == benches().run(TEXT[:9], max_tokens=300).tokens
        )
    assert len(read) < 150 and sum(entry.wants_logits for entry in read) < 20


@pytest.mark.parametrize("case", ["4.5", "5.3-flash"])
def test_the_mtp_layers_cache_is_stored_too(drafting, tmp_path, monkeypatch, case):
    model, judge = drafting(case)
    monkeypatch.setattr(stored, "BLOCK_TOKENS", 32)
    with Benches(model, mtp=True) as benches:
        with process(benches, tmp_path / "cache", mtp=True) as first:
            prompt = [*first.run(TEXT[:80]).sequence, *TEXT[80:90]]
        with process(benches, tmp_path / "cache", mtp=True) as later:
            found = first_guesses(later.drafter, monkeypatch)
            generation = later.run(prompt)
        with process(benches, tmp_path / "cache") as without:
            assert_as_cold(benches, without.run(prompt))
            without.run(TEXT[100:200])
        with process(benches, tmp_path / "cache", mtp=True) as later:
            assert later.run(TEXT[100:200], max_tokens=30).drafted_tokens > 5
    assert generation.cached_tokens == 91
    expected = judge(list(generation.sequence))[[*found]]
    # One position's hidden state is not stored.
    assert np.abs(np.array([*found.values()]) - expected).mean() < 0.01 * expected.std()


def test_sampling_keeps_its_distribution(drafting):
    """Each token is sampled as without guesses, so a seed gives the very same one."""
    with Benches(drafting("4.5")[0], mtp=True) as benches:
        plain, drafted = benches(), benches(mtp=True)
        pairs = [
            [
                bench.run(TEXT[:20], temperature=0.3, seed=seed, max_tokens=20)
                for bench in (plain, drafted)
            ]
            for seed in range(10)
        ]
    assert all(first.tokens == second.tokens for first, second in pairs)
    assert len({first.tokens.tobytes() for first, _ in pairs}) > 5
    assert sum(second.drafted_tokens for _, second in pairs) > 20


def test_a_small_model_reads_a_long_prompt_a_batch_at_a_time(drafting):
    path = drafting("4.5")[0]
    with Benches(path) as benches:
        reply = benches(small=open_whole_model(path)).run(TEXT, max_tokens=40)
    assert 25 < reply.drafted_tokens < 37


@pytest.mark.parametrize(
    ("options", "drafter"),
    [
        ({}, "Its MTP layer drafts"),
        ({"lookup": False}, "Its MTP layer drafts"),
        ({"spec_type": "Draft-MTP, ngram-mod", "draft_max": 1}, "Its MTP layer drafts"),
        ({"draft_model": ...}, "model.gguf drafts"),
        ({"spec_type": "none"}, None),
        ({"draft_max": 0}, None),
    ],
)
def test_chat_drafts_under_a_schema(drafting, reporter, monkeypatch, options, drafter):
    monkeypatch.setattr(length, "_USUAL_CHECK", -0.09)  # the schema refuses too many guesses to pay
    path = drafting("4.5")[0]
    options = {key: path if value is ... else value for key, value in options.items()}
    asked = {
        "sampling": Sampling(temperature=0, seed=1),
        "schema": {"type": "string", "minLength": 300},
        "max_tokens": 60,
    }
    exact = {"threads": 1, "hardware": Hardware(cache_type_k="f32", cache_type_v="f32")}
    with Chat(path, spec_type="none", **exact) as chat:
        plain = chat.reply(HELLO, **asked)
    with Chat(path, reporter=reporter, **exact, **options) as chat:
        reply = chat.reply(HELLO, **asked)
    assert reply.content == plain.content
    assert (reply.usage.drafted_tokens > 0) == bool(drafter) == ("drafts" in reporter.notices[-1])
    assert (drafter or "") in reporter.notices[-1]


def test_auto_leaves_out_a_layer_that_does_not_fit(drafting, reporter, monkeypatch):
    monkeypatch.setattr(main_memory, "available_memory", lambda: 1000)
    for spec_type, drafts in (("auto", False), ("mtp", True)):
        with Chat(drafting("4.5")[0], spec_type=spec_type, reporter=reporter):
            assert ("MTP layer drafts" in reporter.notices[-1]) == drafts
    assert sum("will not draft" in notice for notice in reporter.notices) == 1


def test_what_cannot_draft_is_refused(tiny, drafting, tmp_path):
    renamed = {"tokenizer.ggml.tokens": lambda tokens: [*tokens[:260], "other", *tokens[261:]]}
    other = published.copy(tiny.path, tmp_path / "other.gguf", renamed)
    for options, code, named in [
        ({"draft_model": other}, "mismatch", "260 is 'other'"),
        ({"draft_model": drafting("5.3-flash")[0]}, "unsupported", "model.gguf"),
        ({"draft_model": tmp_path / "absent.gguf"}, "not-found", "absent.gguf"),
        ({"spec_type": "mtp"}, "unsupported", "--spec-type"),
        ({"spec_type": "draft"}, "bad-option", "-md"),
        ({"spec_type": "mtp", "draft_model": other}, "bad-option", "-md"),
        ({"spec_type": "lookup", "lookup": False}, "bad-option", "--no-lookup"),
        ({"spec_type": "draft-eagle3"}, "bad-option", "eagle3"),
        ({"spec_type": "none,mtp"}, "bad-option", "--spec-type"),
        ({"draft_max": 65}, "bad-option", "65"),
    ]:
        with pytest.raises(GlmtoolError, match=named) as raised:
            Chat(tiny.path, **options)
        assert raised.value.code == code


def test_the_command_converts_a_draft_models_checkpoint(tiny, glmtool):
    run = glmtool(
        "chat", tiny.path, "-md", tiny.source, "-p", "Hi", "-n", 20, "--temp", 0, "-s", 1, "--json"
    )
    assert '"drafted_tokens": 1' in run.stdout


def test_the_length_follows_the_acceptance():
    def length_after(verdicts):
        acceptance = Acceptance()
        for is_right in verdicts:
            acceptance.judge(1, is_right)
        return best_length(acceptance.rate, usual_costs(15))

    lengths = [length_after(verdicts * 20) for verdicts in ([0], [1, 0, 1], [1] * 9 + [0], [1])]
    assert lengths[0] == 0 and lengths == sorted(set(lengths))


def test_a_draft_that_the_clock_shows_not_to_pay_is_not_made():
    for seconds_for_each_guess, pays in ((0.1, True), (1.0, False)):
        costs, lengths = StepTimes(), []
        for _ in range(60):
            lengths.append(length := best_length(0.8, costs.measured(1, 15)))
            costs.note_step(1 + length, 1 + length * seconds_for_each_guess)
            costs.note_pass(0.1)
        assert (min(lengths[-20:]) > 0, max(lengths[-20:]) > 0) == (pays, pays)


def test_useless_guesses_are_soon_rare_and_good_ones_come_back():
    acceptance, probes = Acceptance(), 0
    for position in range(1000):
        if acceptance.is_probe_due(position):
            probes += 1
            acceptance.judge_probe(position, False)
    assert probes < 25
    for position in range(1000, 1150):
        if acceptance.is_probe_due(position):
            acceptance.judge_probe(position, True)
    assert best_length(acceptance.rate, usual_costs(15)) > 0
