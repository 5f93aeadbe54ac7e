"""Against llama.cpp's own files, converter and programs."""

import pytest

from glmtool.release import check, inspect, repair
from tests.support import judges, peers, real, reference

pytestmark = pytest.mark.peer


def test_llama_cpps_vocabularies_open_with_no_error():
    paths = sorted(peers.source("models").glob("ggml-vocab-*.gguf"))
    assert len(paths) > 10
    for path in paths:
        assert check(path).passes(), path
        stops = {stop.id for stop in inspect(path).stop_tokens if stop.llama_cpp_stops}
        assert stops == judges.stop_set(path), path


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
