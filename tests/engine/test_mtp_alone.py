"""An MTP layer in a file of its own, which drafts for a model that lacks one."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from glmtool.chat import Chat, Hardware, Sampling
from glmtool.convert import convert, quantize
from glmtool.engine.drafts.plan import require_same_vocabulary
from glmtool.model.model_file import open_whole_model
from glmtool.release import check, inspect, verify
from glmtool.report import GlmtoolError, MismatchError
from glmtool.storage.gguf.header import strings
from tests.support import judges, mtp, published
from tests.support.cases import only_first
from tests.support.decoding import Benches

from .test_drafts import HELLO, TEXT, first_guesses


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    @cache
    def make(case):
        source, out = tmp_path_factory.mktemp("mtp"), tmp_path_factory.mktemp("apart")
        _, judge = mtp.with_a_good_layer(source, case)
        trunk = convert(source, out, outtype="f32", mtp=False).files[0].path
        layer = convert(source, out, outtype="f32", mtp_only=True).files[0].path
        return SimpleNamespace(source=source, trunk=trunk, layer=layer, judge=judge)

    return make


@pytest.mark.parametrize("case", only_first(1, mtp.FAMILIES))
def test_it_checks_clean_and_its_logits_are_torchs(apart, monkeypatch, case):
    made = apart(case)
    assert made.layer.name.startswith("mtp-")
    assert check(made.layer, source=made.source).findings == ()
    with Benches(made.trunk) as benches:
        bench = benches(small=open_whole_model(made.layer))
        found = first_guesses(bench.drafter, monkeypatch)
        reply = bench.run(TEXT[:30], max_tokens=30)
    expected = made.judge(list(reply.sequence))[[*found]]
    assert len(found) > 4 and judges.error(np.array([*found.values()]), expected) < 1e-4


@pytest.mark.parametrize("spec_type", only_first(1, ["draft-mtp", "auto"]))
def test_chat_drafts_with_a_quantised_one(apart, spec_type):
    made, asked = apart("4.5"), {"sampling": Sampling(temperature=0, seed=1), "max_tokens": 40}
    exact = {"threads": 1, "hardware": Hardware(cache_type_k="f32", cache_type_v="f32")}
    layer = quantize(made.layer, outtype="q8_0").files[0].path
    with Chat(made.trunk, spec_type="none", **exact) as chat:
        plain = chat.reply(HELLO, **asked)
    with Chat(made.trunk, draft_model=layer, spec_type=spec_type, lookup=False, **exact) as chat:
        reply = chat.reply(HELLO, **asked)
    assert reply.content == plain.content and reply.usage.drafted_tokens > 0


def test_verify_passes_it(apart):
    made = apart("4.5")
    result = verify(made.layer, source=made.source)
    assert result.passed and ("weights", "passed") in [(s.name, s.status) for s in result.steps]


def test_verify_says_that_it_skips_the_baseline(apart):
    made = apart("4.5")
    steps = verify(made.layer, baseline=made.trunk, behaviour=False).steps
    assert ("baseline", "skipped") in [(step.name, step.status) for step in steps]


def test_inspect_says_what_it_is(apart):
    made = apart("4.5")
    assert inspect(made.layer).is_mtp_alone and not inspect(made.trunk).is_mtp_alone


def test_with_another_vocabulary_the_models_own_layer_is_advised(apart):
    trunk, layer = map(open_whole_model, (apart("4.5").trunk, apart("4.5").layer))
    layer.apply({"tokenizer.ggml.tokens": strings(layer.vocab.tokens[::-1])})
    with pytest.raises(MismatchError) as raised:
        require_same_vocabulary(trunk, layer)
    assert "convert --mtp" in raised.value.remedy


@pytest.mark.exhaustive
def test_an_error_blames_the_layers_file(apart, tiny, tmp_path):
    made = apart("4.5")
    aborting = published.copy(made.layer, tmp_path / "mtp-a.gguf", {"{arch}.expert_used_count": 99})
    without = lambda name, data: None if "enorm" in name else data  # noqa: E731
    lacking = published.copy(made.layer, tmp_path / "mtp-b.gguf", tensors=without)
    assert [each.id for each in check(lacking).findings] == ["tensor-missing"]
    for model, layer, code in [
        (made.layer, None, "unsupported"),
        (tiny.path, made.layer, "mismatch"),
        (made.trunk, aborting, "llama-cpp"),
        (made.trunk, lacking, "llama-cpp"),
    ]:
        with pytest.raises(GlmtoolError) as raised:
            Chat(model, draft_model=layer)
        assert raised.value.code == code and str(layer or model) in raised.value.cause
        assert str(made.trunk) not in raised.value.cause


def test_what_convert_cannot_write(apart, tiny):
    for source, options, code in [
        (tiny.source, {}, "not-found"),
        (apart("4.5").source, {"mtp": False}, "bad-option"),
        (apart("4.5").source, {"outtype": "q4_0", "gptq": True}, "bad-option"),
    ]:
        with pytest.raises(GlmtoolError) as raised:
            convert(source, mtp_only=True, **options)
        assert raised.value.code == code
