import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from glmtool.audit.verification import stopping, verifier
from glmtool.audit.verification.tokens import compare_token_ids
from glmtool.convert import convert, quantize
from glmtool.measure.sample_text import TEXT
from glmtool.model.model_file import open_whole_model
from glmtool.release import verify
from glmtool.report import (
    DamagedError,
    ExistsError,
    InputError,
    MismatchError,
    OptionError,
)
from glmtool.storage.source import Folder
from tests.support import judges, published, real, synthetic, tiny_vocab
from tests.support.cases import sampled
from tests.support.files import edit_json

SHORT = {"context": 64, "chunks": 3, "behaviour": False}


@pytest.fixture(autouse=True)
def short_chats(monkeypatch):
    monkeypatch.setattr(stopping, "_MAX_TOKENS", 8)


def statuses(result):
    return {step.name: step.status for step in result.steps}


def failures(result):
    return {step.name: step.detail for step in result.steps if step.status == "failed"}


def test_a_right_file_passes_every_step(speaker):
    result = verify(speaker.path, source=speaker.source)
    steps = ["loading", "token ids", "weights", "logits", "stopping", "loops", "script"]
    unproven = dict.fromkeys(["tools", "baseline"], "skipped")
    assert result.passed and statuses(result) == dict.fromkeys(steps, "passed") | unproven
    assert statuses(verify(speaker.path, behaviour=False))["weights"] == "skipped"


def changed(wanted, change):
    return lambda name, data: change(data) if name == wanted else data


@pytest.mark.parametrize(
    ("changes", "tensors", "step", "detail"),
    [
        ({"{arch}.block_count": 2**20}, None, "loading", "llama.cpp cannot load"),
        (
            {"tokenizer.ggml.merges": ["x y"], "tokenizer.ggml.pre": "gpt-2"},
            None,
            "token ids",
            "it gives",
        ),
        ({}, changed("output.weight", lambda d: d[::-1].copy()), "weights", "output.weight by"),
        ({}, changed("output_norm.weight", lambda d: d * np.nan), "logits", "NaN"),
        (published.NO_STOPS_BUT_EOS, None, "stopping", "<|user|>, where llama.cpp would run on"),
        ({}, changed("blk.0.ffn_down.weight", lambda d: d * 0), "stopping", "None of 3"),
    ],
)
def test_each_step_can_fail(speaker, tmp_path, changes, tensors, step, detail):
    path = published.copy(speaker.path, tmp_path / "a.gguf", changes, *filter(None, [tensors]))
    result = verify(path, source=speaker.source, behaviour=False)
    assert detail in failures(result)[step] and not result.passed


@pytest.mark.parametrize("said", [(), ("\n", "    ")])
def test_an_answer_of_nothing_is_no_pass(script, said):
    path = script({("<|assistant|>",): (*said, "<|user|>")}, context=2048)
    assert "3 ended with nothing said" in failures(verify(path, behaviour=False))["stopping"]


@pytest.mark.parametrize(
    "case",
    sampled(
        ["glm-edge", "4.1v", "4.5", "5.3-flash"], lambda case: case in ("glm-edge", "5.3-flash")
    ),
)
def test_rows_and_logits_agree_with_the_source(family, case):
    made = family(case)
    quantised = quantize(made.path, outtype="q4_0").files[0].path
    options = {"source": made.source, "logits": True, "behaviour": False, "overrule": "stopping"}
    for path, verdict in ((made.path, "passed"), (quantised, "inconclusive")):
        result = verify(path, **options)
        verdicts = {step.name: step.verdict for step in result.steps}
        assert (result.passed, verdicts["weights"], verdicts["transformers"]) == (
            True,
            "passed",
            verdict,
        )


def test_rows_of_an_architecture_that_we_do_not_convert(family, tmp_path):
    made = family("llama")
    source = shutil.copytree(made.source, tmp_path / "source")
    edit_json(source / "config.json", architectures=["MistralForCausalLM"])
    detail = verify(made.path, source=source, behaviour=False).steps[2].detail
    assert "Rows of 10 tensors" in detail and "Not compared: 19 " in detail
    path = published.copy(
        made.path, tmp_path / "a.gguf", {}, changed("token_embd.weight", np.negative)
    )
    assert "token_embd" in failures(verify(path, source=source, behaviour=False))["weights"]


def test_transformers_sees_a_wrong_rope_base(family, tmp_path):
    made = family("glm")
    path = published.copy(made.path, tmp_path / "a.gguf", {"{arch}.rope.freq_base": 1e4})
    assert (
        "RMS error"
        in failures(verify(path, source=made.source, logits=True, behaviour=False))["transformers"]
    )


@pytest.mark.parametrize(
    "kind",
    sampled(["tiktoken", "sentencepiece", "tokenizers"], lambda kind: kind == "sentencepiece"),
)
def test_real_tokenizers_agree_on_the_built_in_text(tmp_path, kind):
    folder = tmp_path / "source"
    if kind == "sentencepiece":
        real.copy(folder, *(f"chatglm3-6b/{name}" for name in ("config.json", "tokenizer.model")))
    else:
        write = real.glm4_ranks if kind == "tiktoken" else real.glm4_json
        real.copy(write(folder), "glm-4-9b-chat/config.json")
    path = convert(folder, vocab_only=True).files[0].path
    step = compare_token_ids(open_whole_model(path), Folder(folder))
    assert (step.status, kind in step.detail) == ("passed", True), step.detail


def test_ranks_are_compared_by_tiktoken(checkpoint):
    (checkpoint / "tokenizer.json").unlink()
    path = convert(tiny_vocab.write(checkpoint, ranks=True), vocab_only=True).files[0].path
    step = compare_token_ids(open_whole_model(path), Folder(checkpoint))
    assert (step.status, "tiktoken" in step.detail) == ("passed", True), step.detail


def test_the_figures_are_those_of_llama_cpps_own_logits(family):
    whole = family("glm4").path
    quantised = quantize(whole, outtype="q4_0").files[0].path
    chunks = np.reshape(judges.token_ids(whole, [TEXT])[0][:192], (3, 64))
    chunks[:, :2] = tiny_vocab.ids("[gMASK]", "<sop>")
    (text := Path("text")).write_bytes(TEXT.encode())
    chunks[:, :2] = tiny_vocab.ids("[gMASK]", "<sop>")
    Path("text").write_bytes(TEXT.encode())
    p, q = (
        torch.tensor(
            np.vstack([judges.logits(path, c.tolist())[32:63] for c in chunks])
        ).log_softmax(1)
        for path in (whole, quantised)
    )
    divergences = torch.nn.functional.kl_div(q, p, log_target=True, reduction="none").sum(1)
    following = torch.tensor(chunks[:, 33:].ravel())
    quality = verify(quantised, baseline=whole, save_logits="kept", text=text, **SHORT).quality
    assert quality.tokens == 93
    assert quality.kl_divergence == pytest.approx(divergences.mean().item(), rel=0.03)
    errors = divergences.view(3, 31).mean(1).std() / 3**0.5, divergences.std() / 93**0.5
    assert quality.kl_divergence_error == pytest.approx(max(errors).item(), rel=0.1)
    agreement = (p.argmax(1) == q.argmax(1)).float().mean().item()
    assert quality.top_1_agreement == pytest.approx(agreement, abs=0.035)
    for figure, logs in ((quality.perplexity, q), (quality.baseline_perplexity, p)):
        assert figure == pytest.approx(
            torch.nn.functional.nll_loss(logs, following).exp().item(), rel=0.01
        )
    assert quality.kl_divergence_99_9 == pytest.approx(divergences.quantile(0.999).item(), rel=0.1)
    alone = verify(quantised, text=text, **SHORT)
    assert alone.quality is None and alone.perplexity == pytest.approx(quality.perplexity)
    again = verify(quantised, baseline="kept", max_kl=quality.kl_divergence / 2, behaviour=False)
    assert again.quality == quality and "over the limit" in failures(again)["baseline"]


def test_saved_logits_replace_no_source_and_no_model(checkpoint):
    path, other = (convert(checkpoint, name).files[0].path for name in ("a.gguf", "b.gguf"))
    for victim in (checkpoint / "config.json", other):
        before = victim.read_bytes()
        with pytest.raises(OptionError):
            verify(path, source=checkpoint, save_logits=victim, force=True, **SHORT)
        assert victim.read_bytes() == before


def test_the_baselines_logits_wait_in_the_cache(speaker, tmp_path, monkeypatch):
    places, measure = [], verifier.score_chunks

    def noted(runner, chunks, reporter):
        places.append(chunks[0][0].file.path)
        return measure(runner, chunks, reporter)

    monkeypatch.setattr(verifier, "score_chunks", noted)
    verify(speaker.path, baseline=speaker.path, **SHORT)
    assert places[0].parent.parent == tmp_path / "cache/scratch" and not places[0].parent.exists()


def test_a_baseline_that_does_not_fit(speaker, tmp_path):
    other = convert(synthetic.checkpoint(tmp_path / "other", vocab_size=352)).files[0].path
    verify(speaker.path, save_logits="kept", **SHORT)
    (tmp_path / "cut").write_bytes((tmp_path / "kept").read_bytes()[:-1])
    (tmp_path / "text").write_text("Other words. " * 99)
    shutil.copy("kept", "before")
    for file, options, error, named in [
        (speaker.path, {"baseline": other}, MismatchError, other.name),
        (other, {"baseline": "kept"}, MismatchError, "kept"),
        (speaker.path, {"baseline": "cut"}, DamagedError, "cut"),
        (speaker.path, {"baseline": "kept", "text": "text"}, MismatchError, "--text"),
        (speaker.path, {"baseline": "kept", "chunks": 2}, MismatchError, "--chunks"),
        (speaker.path, {"save_logits": "kept"}, ExistsError, "kept"),
        (
            speaker.path,
            {"save_logits": "a", "text": "text", "context": 9999},
            InputError,
            "19,998",
        ),
        (other, {"save_logits": other, "force": True}, OptionError, other.name),
        (speaker.path, {"max_kl": 1}, OptionError, "--baseline"),
        (speaker.path, {"overrule": "loading"}, OptionError, "loading"),
        (speaker.path, {"overrule": "q4_0:loops"}, OptionError, "release"),
        (speaker.path, {"logits": True}, OptionError, "--source"),
    ]:
        with pytest.raises(error, match=named):
            verify(file, **options)
    assert (tmp_path / "kept").read_bytes() == (tmp_path / "before").read_bytes()
