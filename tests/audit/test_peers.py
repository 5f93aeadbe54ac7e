"""Against llama.cpp's own files, converter and programs."""

import re

import numpy as np
import pytest

from glmtool.convert import convert
from glmtool.measure.encoding import CorpusEncoder
from glmtool.measure.sample_text import TEXT
from glmtool.release import check, imatrix, inspect, repair, verify
from tests.support import judges, peers, published, real, reference, tiny_vocab

pytestmark = pytest.mark.peer


def test_llama_cpps_vocabularies_open_with_no_error():
    paths = sorted(peers.source("models").glob("ggml-vocab-*.gguf"))
    assert len(paths) > 10
    for path in paths:
        assert check(path).passes(), path
        stops = {stop.id for stop in inspect(path).stop_tokens if stop.llama_cpp_stops}
        assert stops == judges.stop_set(path), path


def test_llama_cpps_templates_give_no_error(tiny, tmp_path):
    faulted = {}
    for template in sorted(peers.source("models/templates").glob("*.jinja")):
        changes = {published.TEMPLATE: template.read_text(), "tokenizer.ggml.bos_token_id": 65}
        changes["tokenizer.ggml.tokens"] = published.at(
            tiny_vocab.IDS["<|observation|>"], "<no GLM>"
        )
        for finding in check(published.copy(tiny.path, tmp_path / "a.gguf", changes)).findings:
            if finding.id.startswith("template") and finding.severity == "error":
                faulted[template.name] = finding.evidence
    assert faulted == {}


@pytest.mark.parametrize(
    ("case", "ids"),
    [
        ("glm", {"stop-missing", "rope-base", "context-length", "hyperparameter"}),
        ("glm4", {"stop-missing"}),
        ("4.5", set()),
        ("4.7-flash", {"expert-gating"}),
        ("5", set()),
    ],
)
def test_what_llama_cpps_converter_writes(tmp_path, case, ids):
    model = reference.random_model(case, vocab_size=151552, eos_token_id=151329)
    model.save_pretrained(source := real.glm4_json(tmp_path / "source"))
    path = tmp_path / "theirs.gguf"
    peers.run("convert_hf_to_gguf.py", source, "--outtype", "f32", "--outfile", path)
    assert ("stop-missing" in ids) == any(
        "<|observation|>" in f.evidence for f in check(path).findings
    )
    result = repair(path, "fixed.gguf", source=source)
    assert ({f.id for f in result.repaired} - {"mtp-layers"}, result.remaining) == (ids, ())
    tokens = reference.tokens(151552)
    logits = judges.logits(result.written[0], tokens)
    assert judges.error(logits, reference.logits(model, tokens)) < 1e-4
    assert judges.stop_set(result.written[0]) == real.GLM4_STOPS


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smol")
    (text := folder / "text.txt").write_text(TEXT.replace("\r", ""))
    files = convert("HuggingFaceTB/SmolLM2-135M-Instruct", folder, outtype="q8_0,q4_k_m").files
    return files[0].path, files[1].path, text


@pytest.mark.parametrize("case", ["SmolLM2", "4.5", "4.7-flash", "5"])
def test_the_matrix_is_llama_imatrixs(family, smol, case, monkeypatch):
    path, text = smol[0] if case == "SmolLM2" else family(case).path, smol[2]
    if case != "SmolLM2":  # llama-imatrix gives a GLM's chunks no prefix
        monkeypatch.setattr(CorpusEncoder, "prefix", [])
    printed = peers.run(
        "llama-imatrix", "-m", path, "-f", text, "-b", 512, "--chunks", 2, "-o", "theirs.gguf"
    )
    result = imatrix(path, "ours.gguf", text=text, chunks=2)
    ours, theirs = judges.tensors("ours.gguf"), judges.tensors("theirs.gguf")
    assert set(ours) == {name for name in theirs if name.endswith((".in_sum2", ".counts"))}
    worst = max(
        np.max(abs(t.data - theirs[n].data) / (theirs[n].data + 1e-30)) for n, t in ours.items()
    )
    print(f"{case}: the largest relative difference is {worst:.1e}")
    assert worst < 1e-3
    assert result.perplexity == pytest.approx(
        float(re.search(r"\[2\]([\d.]+)", printed)[1]), rel=1e-3
    )
    peers.run(
        "llama-quantize", "--allow-requantize", "--imatrix", "ours.gguf", path, "q.gguf", "q4_0"
    )
    assert judges.metadata("q.gguf")["quantize.imatrix.entries_count"] == result.tensors


def test_the_figures_are_llama_perplexitys(smol):
    baseline, quantised, text = smol
    common = ["-f", text, "-b", 512, "--chunks", 2, "--kl-divergence-base"]
    peers.run("llama-perplexity", "-m", baseline, *common, "theirs")
    options = {"text": text, "chunks": 2, "behaviour": False}
    ours = verify(quantised, baseline=baseline, save_logits="ours", **options).quality
    on_theirs = verify(quantised, baseline="theirs", **options).quality
    assert on_theirs.kl_divergence == pytest.approx(ours.kl_divergence, rel=1e-3)
    for saved in ("theirs", "ours"):
        printed = peers.run("llama-perplexity", "-m", quantised, *common, saved, "--kl-divergence")
        for label, name, scale in [
            (r"Mean +KLD", "kl_divergence", 1),
            (r"Same top p", "top_1_agreement", 100),
            (r"Mean PPL\(Q\) +", "perplexity", 1),
        ]:
            theirs = list(
                map(float, re.search(rf"{label}: +([\d.]+) ± +([\d.]+)", printed).groups())
            )
            figure = [scale * getattr(ours, name + suffix) for suffix in ("", "_error")]
            print(name, figure, theirs)
            assert figure[0] == pytest.approx(theirs[0], rel=2e-3)
            assert figure[1] > 0.99 * theirs[1]  # its errors take tokens to be independent
