"""Faults of published files, judged by transformers and by unmodified llama.cpp."""

import os
import signal
import subprocess
import sys

import pytest
import tiktoken

from glmtool.chat import Chat
from glmtool.convert import convert
from glmtool.release import check, edit, repair
from glmtool.report import (
    ChangedError,
    ExistsError,
    OptionError,
)
from glmtool.storage.disk.output import Output
from tests.convert.test_mtp import add_mtp_shard, layers_that_llama_cpp_loads
from tests.support import judges, published, real, reference, synthetic, tiny_vocab
from tests.support.cases import sampled
from tests.support.published import ALL_IDS, EOM, EOT

NO_OBSERVATION = {EOM: None, ALL_IDS: None}
PUBLISHED = {
    "GlmForCausalLM, as llama.cpp converts it": (
        "glm",
        NO_OBSERVATION
        | {
            "{arch}.rope.freq_base": 10000.0,
            "{arch}.attention.layer_norm_rms_epsilon": 1e-5,
            "{arch}.context_length": 64,
        },
        {"stop-missing", "rope-base", "context-length", "hyperparameter"},
    ),
    "0414 with every dimension rotated": (
        "glm4",
        NO_OBSERVATION | {"{arch}.rope.dimension_count": 16},
        {"stop-missing", "rope-dimensions"},
    ),
    "4.7-Flash with no gating": (
        "4.7-flash",
        {"{arch}.expert_gating_func": None},
        {"expert-gating"},
    ),
    "4.5 with softmax": ("4.5", {"{arch}.expert_gating_func": 1}, {"expert-gating"}),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_after_repair_it_computes_and_stops_as_it_should(family, tmp_path, name):
    case, changes, ids = PUBLISHED[name]
    made, tokens = family(case), reference.tokens()
    path, right = tmp_path / "a.gguf", reference.logits(made.model, tokens)
    published.copy(made.path, path, changes)
    assert judges.error(judges.logits(path, tokens), right) > 0.05
    for source in (made.source, None)[: 1 if case == "glm" else 2]:
        result = repair(path, "b.gguf", source=source, force=True)
        assert ({finding.id for finding in result.repaired}, result.remaining) == (ids, ())
        assert judges.error(judges.logits(result.written[0], tokens), right) < 1e-4
        assert judges.stop_set(result.written[0]) == tiny_vocab.STOPS
        assert ("expert-gating" in ids) == any(
            "importance" in (f.caveat or "") for f in result.repaired
        )


def test_128_rope_dimensions_become_64(tmp_path):
    glm4 = {"architectures": ["Glm4ForCausalLM"], "model_type": "glm4", "head_dim": 128}
    (right,) = convert(synthetic.checkpoint(tmp_path / "source", **glm4)).written
    path = published.copy(right, tmp_path / "a.gguf", {"glm4.rope.dimension_count": 128})
    repair(path, in_place=True)
    assert judges.metadata(path)["glm4.rope.dimension_count"] == 64


@pytest.mark.parametrize("blocks", [3, 4])
def test_an_mtp_layer_that_the_keys_leave_out(tmp_path, blocks):
    add_mtp_shard(source := tmp_path / "source", reference.saved(source, "4.5"))
    (right,) = convert(source, "right.gguf").written
    assert check(right, source=source).findings == ()
    changes = {"{arch}.block_count": blocks, "{arch}.nextn_predict_layers": None}
    path = published.copy(right, tmp_path / "a.gguf", changes)
    (finding,) = repair(path, in_place=True).repaired
    assert (finding.id, finding.severity) == ("mtp-layers", "error")
    assert judges.stop_set(path) == tiny_vocab.STOPS
    assert layers_that_llama_cpp_loads(path) == (3, 1)


def test_a_template_that_fails_with_tools_is_reported_and_chat_describes_them(
    tiny, tmp_path, reporter
):
    template = "{% if tools %}{{ raise_exception('No tools') }}{% endif %}" + tiny_vocab.TEMPLATE
    path = published.copy(tiny.path, tmp_path / "a.gguf", {published.TEMPLATE: template})
    assert [finding.id for finding in check(path).findings] == ["template-tools"]
    with Chat(path, reporter=reporter) as chat:
        chat.reply([{"role": "user", "content": "Hello"}], tools=[{"name": "f"}], max_tokens=1)
    assert "described in the system message" in reporter.notices[-1]


def test_eos_and_eot_both_endoftext(family, tmp_path):
    changes = NO_OBSERVATION | {EOT: tiny_vocab.IDS["<|endoftext|>"]}
    path = published.copy(family("4.5").path, tmp_path / "a.gguf", changes)
    assert "<|user|>" in check(path).findings[0].evidence
    repair(path, in_place=True)
    assert judges.stop_set(path) == tiny_vocab.STOPS


@pytest.mark.parametrize("is_real", sampled([False, True], lambda is_real: not is_real))
def test_glms_merges_come_back_with_no_source(checkpoint, tmp_path, is_real):
    if is_real:
        checkpoint = real.copy(real.glm4_json(tmp_path / "glm"), "glm-4-9b-chat/config.json")
    path = convert(checkpoint, vocab_only=True).files[0].path
    # GLM's merges are those of tiktoken's ranks, which the small vocabulary's own are not quite.
    ranks = {piece: rank for rank, piece in enumerate(tiny_vocab.PIECES)}
    small = tiktoken.Encoding(
        "", pat_str=tiny_vocab.PATTERN, mergeable_ranks=ranks, special_tokens={}
    )
    ids = judges.token_ids(path, judges.TEXTS) if is_real else small.encode_batch(judges.TEXTS)
    edit(path, in_place=True, remove=["tokenizer.ggml.merges"], force=True)
    (finding,) = repair(path, in_place=True).repaired
    assert (finding.id, finding.caveat) == ("merges-missing", None)
    assert judges.token_ids(path, judges.TEXTS) == ids


def test_another_familys_merges_are_not_guessed(tiny, tmp_path):
    def renamed(tokens):
        return [token.replace("<|observation|>", "<|tool|>") for token in tokens]

    changes = {"tokenizer.ggml.merges": None, "tokenizer.ggml.tokens": renamed}
    result = repair(published.copy(tiny.path, tmp_path / "a.gguf", changes), dry_run=True)
    assert "merges-missing" in [finding.id for finding in result.remaining]


@pytest.fixture
def faulty(tiny, tmp_path):
    return published.copy(
        tiny.path, tmp_path / "a.gguf", NO_OBSERVATION | {"general.alignment": 256}
    )


def test_only_the_first_shard_changes(tiny, tmp_path):
    shards = published.copy(tiny.path, tmp_path / "a.gguf", NO_OBSERVATION, split_max_tensors=10)
    before = [shard.stat().st_ino for shard in shards]
    copies = repair(shards[1], "out/b.gguf").written
    assert [path.name for path in copies] == [shard.name.replace("a-", "b-") for shard in shards]
    assert repair(shards[2], in_place=True).written == (shards[0],)
    assert [s.stat().st_ino == inode for s, inode in zip(shards, before, strict=True)] == [
        False,
        True,
        True,
    ]
    for first in (shards[0], copies[0]):
        assert judges.stop_set(first) == tiny_vocab.STOPS
        assert (judges.logits(first, [1, 2]) == judges.logits(tiny.path, [1, 2])).all()


def test_in_place_keeps_the_alignment_the_mode_and_a_link(tiny, faulty, tmp_path):
    faulty.chmod(0o640)
    (link := tmp_path / "link.gguf").symlink_to(faulty)
    repair(link, in_place=True)
    assert link.is_symlink() and faulty.stat().st_mode & 0o777 == 0o640
    assert published.tensor_bytes(faulty) == published.tensor_bytes(tiny.path)
    assert repair(link, in_place=True).written == ()


def test_a_file_of_the_hubs_cache_is_not_repaired_in_place(faulty, tmp_path):
    (blobs := tmp_path / "models--a--b" / "blobs").mkdir(parents=True)
    blob, link = faulty.rename(blobs / "abc"), tmp_path / "link.gguf"
    link.symlink_to(blob)
    before = blob.read_bytes()
    with pytest.raises(OptionError, match="-o"):
        repair(link, in_place=True)
    assert link.is_symlink() and blob.read_bytes() == before


def test_a_kill_while_copying_leaves_the_old_file(faulty):
    before = faulty.read_bytes()
    program = (
        "import os, sys; from glmtool.storage.disk.output import Output;"
        "Output.copy = lambda *_: os.kill(os.getpid(), 9);"
        "from glmtool.release import repair; repair(sys.argv[1], in_place=True)"
    )
    assert subprocess.run([sys.executable, "-c", program, faulty]).returncode == -signal.SIGKILL
    assert faulty.read_bytes() == before
    repair(faulty, in_place=True)
    assert check(faulty).passes() and not list(faulty.parent.glob("*.partial"))


def test_a_file_that_changes_meanwhile_is_left_alone(faulty, monkeypatch):
    monkeypatch.setattr(Output, "copy", lambda *_: os.utime(faulty, (1, 1)))
    with pytest.raises(ChangedError):
        repair(faulty, in_place=True)


def test_bytes_are_copied_where_the_kernel_cannot(tiny, faulty, monkeypatch):
    monkeypatch.delattr(os, "copy_file_range", raising=False)
    written = repair(faulty, "b.gguf").written
    assert published.tensor_bytes(*written) == published.tensor_bytes(tiny.path)


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({}, OptionError, "--in-place"),
        ({"output": "b.gguf", "in_place": True}, OptionError, "--in-place"),
        ({"output": "a.gguf", "force": True}, OptionError, "a.gguf"),
        ({"output": "taken.gguf"}, ExistsError, "taken.gguf"),
    ],
)
def test_refusals_change_nothing(faulty, tmp_path, options, error, named):
    (tmp_path / "taken.gguf").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(error, match=named):
        repair(faulty, **options)
    assert repair(faulty, in_place=True, dry_run=True).changes
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_unfinished_download_is_not_rewritten(faulty):
    faulty.write_bytes(data := faulty.read_bytes()[:-999])
    result = repair(faulty, in_place=True)
    assert (result.repaired, result.written, faulty.read_bytes()) == ((), (), data)
    assert [finding.id for finding in result.remaining] == ["truncated", "stop-missing"]
