import json
import shutil
import struct

import numpy as np
import pytest
from gguf import TokenType

from glmtool.audit.checking import KINDS
from glmtool.convert import convert
from glmtool.markup.templates import sandbox
from glmtool.release import check, repair
from glmtool.report import (
    OptionError,
)
from tests.support import judges, published, real, reference, synthetic, tiny_vocab
from tests.support.cases import sampled
from tests.support.families import CASES, ONE_OF_EACH_CLASS
from tests.support.files import edit_json, write_json
from tests.support.published import ALL_IDS, EOM, EOT, TEMPLATE, at

IDS = tiny_vocab.IDS
TOKENS, TYPES = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
WITH_TOOLS = "{% if tools %}{{ tools[0].function.nothing.more }}{% endif %}" + tiny_vocab.TEMPLATE
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"


def found(path, **options):
    return [(finding.id, finding.severity) for finding in check(path, **options).findings]


def errors(*ids):
    return [(id, "error") for id in ids]


@pytest.mark.parametrize("case", sampled(CASES, lambda case: case in ONE_OF_EACH_CLASS))
def test_what_convert_writes_is_clean(family, tmp_path, case):
    made = family(case)
    assert check(made.path, source=made.source).findings == ()
    quantised = convert(made.source, tmp_path / "q.gguf", outtype="q4_k_m").files[0].path
    assert check(quantised, deep=True).findings == ()


@pytest.mark.exhaustive
@pytest.mark.parametrize("write", [real.glm4_ranks, real.glm4_json])
def test_a_real_vocabulary_and_template_are_clean(tmp_path, write):
    folder = real.copy(write(tmp_path / "glm"), "glm-4-9b-chat/config.json")
    assert found(convert(folder, vocab_only=True).files[0].path, source=folder) == []


def test_glm_5_3_flash_needs_no_indexer_types_if_every_layer_has_one(tmp_path):
    reference.saved(source := tmp_path / "flash", "5.3-flash", max_position_embeddings=1 << 20)
    path = convert(source).files[0].path
    without = published.copy(path, tmp_path / "a.gguf", {"{arch}.attention.indexer.types": None})
    assert found(without, source=source) == []


def test_convert_never_writes_a_bos_before_glms_prefix(checkpoint):
    edit_json(checkpoint / "tokenizer_config.json", bos_token="[gMASK]", add_bos_token=True)
    assert found(convert(checkpoint).files[0].path, source=checkpoint) == []


FAULTS = {
    "stop-missing": ({EOM: None, ALL_IDS: None}, "error"),
    "stop-wrong": ({ALL_IDS: lambda ids: [*ids, IDS["<|assistant|>"]]}, "error"),
    "pre-tokenizer": ({"tokenizer.ggml.pre": "gpt-2"}, "error"),
    "vocabulary-size": ({TOKENS: lambda t: t[:-3], TYPES: lambda t: t[:-3]}, "error"),
    "token-types": ({TYPES: at(IDS["<|system|>"], TokenType.NORMAL)}, "error"),
    "token-id-range": ({"tokenizer.ggml.padding_token_id": 9999}, "warning"),
    "bos": ({"tokenizer.ggml.add_bos_token": True}, "error"),
    "split-keys-left": ({"split.count": 0, "split.no": 0}, "warning"),
    "mtp-layers": ({"{arch}.block_count": 3, "{arch}.nextn_predict_layers": 1}, "warning"),
}
FAULTS_BY_SOURCE = {
    "stop-extra": ({ALL_IDS: lambda ids: [*ids, 65]}, "warning"),
    "tokens-differ": ({TOKENS: at(IDS["<|system|>"], "[PAD]x")}, "error"),
    "merges-missing": ({"tokenizer.ggml.merges": None}, "error"),
    "merges-differ": ({"tokenizer.ggml.merges": lambda merges: merges[::-1]}, "warning"),
    "template-missing": ({TEMPLATE: None}, "error"),
    "template-broken": ({TEMPLATE: "{% for %}"}, "error"),
    "template-foreign": ({TEMPLATE: CHATML}, "warning"),
    "template-tools": ({TEMPLATE: WITH_TOOLS}, "error"),
    "template-differs": ({TEMPLATE: tiny_vocab.TEMPLATE.replace("\n", " ")}, "warning"),
    "rope-dimensions": ({"{arch}.rope.dimension_count": 4}, "error"),
    "rope-base": ({"{arch}.rope.freq_base": 5e5}, "error"),
    "rope-scaling": ({"{arch}.rope.scaling.type": "linear"}, "error"),
    "context-length": ({"{arch}.context_length": 128}, "error"),
    "hyperparameter": ({"{arch}.attention.layer_norm_rms_epsilon": 1e-6}, "error"),
}


@pytest.mark.parametrize("id", [*FAULTS, *FAULTS_BY_SOURCE])
def test_a_fault_is_found_alone_and_repaired_to_what_convert_writes(tiny, tmp_path, id):
    changes, severity = (FAULTS | FAULTS_BY_SOURCE)[id]
    source = tiny.source if id in FAULTS_BY_SOURCE else None
    path = published.copy(tiny.path, tmp_path / "a.gguf", changes)
    assert found(path, source=source) == [(id, severity)]
    assert (id, severity) not in found(path, source=source, ignore=[id])
    result = repair(path, "b.gguf", source=source)
    assert ([finding.id for finding in result.repaired], result.remaining) == ([id], ())
    assert judges.metadata(result.written[0]) == judges.metadata(tiny.path)
    assert published.tensor_bytes(*result.written) == published.tensor_bytes(tiny.path)


def zeroed(wanted, part=slice(None), value=0):
    def change(name, data):
        data[part] = value if name == wanted else data[part]
        return data

    return change


@pytest.mark.parametrize(
    ("changes", "tensors", "id", "evidence"),
    [
        ({}, zeroed("blk.1.ffn_up.weight"), "weights-zero", "blk.1.ffn_up.weight"),
        ({}, lambda n, d: None if "1.ffn_up" in n else d, "tensor-missing", "blk.1.ffn_up"),
        ({}, lambda n, d: None if "blk.1." in n else d, "tensor-missing", "nothing of layer 1"),
        ({}, lambda n, d: d[:-1] if "0.ffn_up" in n else d, "load-refused", "wrong shape"),
        ({"general.architecture": "of-next-year"}, None, "load-refused", "of-next-year"),
        ({"{arch}.embedding_length": None}, None, "load-refused", "embedding_length"),
        ({"{arch}.block_count": 2**20}, None, "load-refused", "aborts|refuses"),
        ({"{arch}.rope.dimension_count": 18}, None, "load-refused", "count is 18, and must be"),
        ({"{arch}.rope.dimension_count": 7}, None, "load-refused", "count is 7, and must be even"),
        ({"{arch}.attention.layer_norm_rms_epsilon": -1.0}, None, "load-refused", "epsilon is -1"),
        ({"{arch}.attention.value_length": 0}, None, "load-refused", "aborts|wrong shape"),
        ({"{arch}.rope.freq_base": np.nan}, None, "setting-not-a-number", "freq_base is a NaN"),
        ({"{arch}.rope.dimension_count": 0}, None, "load-refused", "dimension_count is 0"),
        ({"{arch}.rope.freq_base": 0.0}, None, "load-refused", "freq_base is 0"),
        ({TOKENS: at(66, "A")}, None, "token-repeated", "'A'"),
        ({TYPES: lambda types: types[:9]}, None, "token-types", "9 types"),
        ({TOKENS: lambda t: [*t, "new"], TYPES: lambda t: [*t, 1]}, None, "vocabulary-size", "321"),
        ({TEMPLATE: WITH_TOOLS}, None, "template-tools", "nothing"),
        ({TEMPLATE: "chatglm4"}, None, "template-broken", "leaves out"),
        ({TEMPLATE: "{{ messages[0].content }}"}, None, "template-broken", "a system message"),
        ({TEMPLATE: "{{ messages[:2] }}"}, None, "template-broken", "an earlier turn"),
        ({TEMPLATE: '{"a": ["{{ messages }}"]}'}, None, "template-broken", "is JSON"),
        (
            {TEMPLATE: "{{ bos_token * 2 }}{{ messages }}", "tokenizer.ggml.bos_token_id": 65},
            None,
            "bos",
            "twice",
        ),
    ],
)
def test_what_cannot_be_repaired_is_said(tiny, tmp_path, changes, tensors, id, evidence):
    path = published.copy(tiny.path, tmp_path / "a.gguf", changes, *filter(None, [tensors]))
    result = repair(path, dry_run=True)
    (finding,) = result.remaining
    assert (finding.id, finding.severity, result.repaired) == (id, "error", ())
    assert any(part in finding.evidence for part in evidence.split("|")) and finding.fix


def test_deep_finds_one_nan_and_one_blank_expert(family, tmp_path):
    def damage(name, data):
        return (
            zeroed("output.weight", (7, 7), np.nan)(name, data)
            if data.ndim == 2
            else zeroed("blk.1.ffn_up_exps.weight", 0)(name, data)
        )

    path = published.copy(family("4.5").path, tmp_path / "a.gguf", {}, damage)
    shallow, (blank, nan) = check(path), check(path, deep=True).findings
    assert shallow.findings == () and any("--deep" in what for what in shallow.unchecked)
    assert "1 of the 8 in blk.1.ffn_up_exps" in blank.evidence
    assert (nan.id, "output.weight" in nan.evidence) == ("weights-not-finite", True)


def with_tensor_field(data, name, offset, layout, value):
    """`offset` counts from the end of a matrix's name: rank, two sizes, type, offset."""
    data, place = bytearray(data), data.index(name) + len(name) + offset
    struct.pack_into(layout, data, place, value)
    return data


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda data: data[: len(data) // 2], errors("truncated")),
        (lambda data: data[:2000], errors("header-damaged")),
        (lambda data: b"<html>Not found</html>", errors("not-gguf")),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", errors("not-gguf")),
        (lambda d: with_tensor_field(d, b"0.ffn_up.weight", 24, "<Q", 0), errors("tensor-layout")),
        (lambda d: d.replace(b"1.ffn_up.", b"0.ffn_up."), errors("tensor-invalid")),
        (
            lambda d: with_tensor_field(d, b"0.ffn_up.weight", 20, "<I", 139),
            errors("tensor-type-unknown"),
        ),
        (lambda d: d.replace(b"general.type", b"general.name"), errors("key-repeated")),
    ],
)
def test_damaged_files(tiny, tmp_path, damage, expected):
    (tmp_path / "a.gguf").write_bytes(damage(tiny.path.read_bytes()))
    assert found(tmp_path / "a.gguf") == expected


def test_shards(tiny, tmp_path):
    first, second, third = published.copy(tiny.path, tmp_path / "a.gguf", split_max_tensors=10)
    assert (found(second), check(second).file) == ([], str(first))
    third.write_bytes(second.read_bytes())
    assert found(first) == errors("shard-missing", "tensor-invalid")
    third.unlink()
    assert third.name in check(first).findings[0].evidence
    first.unlink()
    assert found(second) == errors("shard-missing")


@pytest.mark.parametrize(
    ("changes", "id"),
    [
        ({"{arch}.context_length": 64}, "context-length"),
        ({"{arch}.rope.freq_base": None}, "rope-base"),
    ],
)
def test_what_is_only_suspected_is_a_warning(tiny, tmp_path, changes, id):
    report = check(published.copy(tiny.path, tmp_path / "a.gguf", changes))
    assert [(f.id, f.severity, f.repairable) for f in report.findings] == [(id, "warning", False)]
    assert report.passes() and not report.passes(strict=True)


def test_nothing_is_taken_from_another_models_checkpoint(tiny, tmp_path):
    other = synthetic.checkpoint(tmp_path / "other", num_hidden_layers=5, rope_theta=5.0)
    result = repair(tiny.path, source=other, dry_run=True)
    assert ([f.id for f in result.remaining], result.changes) == (["source-mismatch"], ())


def test_nor_from_one_of_an_architecture_that_we_do_not_convert(tiny, tmp_path):
    write_json(tmp_path / "s/config.json", {"hidden_size": 2688, "eos_token_id": 2})
    result = repair(tiny.path, source=tmp_path / "s", dry_run=True)
    assert ([f.id for f in result.remaining], result.changes) == (["source-mismatch"], ())


@pytest.mark.parametrize("lost", ["output.weight", "blk.1.attn_"])
def test_the_source_shows_tensors_that_llama_cpp_does_without(tiny, tmp_path, lost):
    def tensors(name, data):
        return None if name == lost or (name.startswith(lost) and "bias" in name) else data

    path = published.copy(tiny.path, tmp_path / "a.gguf", {}, tensors)
    assert (found(path), found(path, source=tiny.source)) == ([], errors("tensor-missing"))


def test_deep_finds_a_hole_in_a_matrix(tmp_path):
    whole = convert(synthetic.checkpoint(tmp_path / "s", intermediate_size=12288)).written[0]
    holed = zeroed("blk.0.ffn_up.weight", slice(8000, 17000))
    (finding,) = check(published.copy(whole, tmp_path / "a.gguf", {}, holed), deep=True).findings
    assert "a stretch of blk.0.ffn_up" in finding.evidence


def test_the_source_needs_no_weights(tiny, tmp_path):
    source = shutil.copytree(tiny.source, tmp_path / "s", ignore=lambda *_: ["model.safetensors"])
    edit_json(source / "config.json", rope_theta=5.0)
    assert found(tiny.path, source=source) == errors("rope-base")


def test_a_template_that_never_ends_is_tried_once(tiny, tmp_path, monkeypatch):
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}tools"
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 0.2)
    rendered, render = [], sandbox.render
    monkeypatch.setattr(sandbox, "render", lambda s, v: rendered.append(s) or render(s, v))
    path = published.copy(tiny.path, tmp_path / "a.gguf", {TEMPLATE: endless})
    assert (found(path), rendered.count(endless)) == (errors("template-broken"), 1)


def of_another_family(tiny, tmp_path, names, template, changes):
    """A vocabulary whose markers, from <|endoftext|> on, have these names."""
    first = IDS["<|endoftext|>"]
    renamed = {TOKENS: lambda tokens: [*tokens[:first], *names, *tokens[first + len(names) :]]}
    changes = {**published.NO_STOPS_BUT_EOS, TEMPLATE: template, **renamed, **changes}
    return published.copy(tiny.path, tmp_path / "a.gguf", changes)


@pytest.mark.parametrize(
    "wrapped",
    [
        {"chat_template": tiny_vocab.TEMPLATE},
        {
            "eos_token": None,
            "chat_template": [{"name": "default", "template": tiny_vocab.TEMPLATE}],
        },
        tiny_vocab.TEMPLATE,
    ],
)
def test_a_template_that_is_json_is_repaired_to_the_one_inside(tiny, tmp_path, wrapped):
    path = published.copy(tiny.path, tmp_path / "a.gguf", {TEMPLATE: json.dumps(wrapped, indent=1)})
    assert found(path) == errors("template-broken")
    assert judges.metadata(*repair(path, "b.gguf").written) == judges.metadata(tiny.path)


# The markers that each other family's vocabulary has as tokens, by the start of its folder's name.
OWN_MARKERS = {
    ("Qwen", "Olmo"): ["<|im_start|>", "<|im_end|>"],
    ("Nemotron",): ["<|im_start|>", "<|im_end|>", "[INST]"],
    ("Llama",): ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"],
    ("gemma",): ["<|turn>", "<turn|>"],
    ("gpt-oss",): ["<|start|>", "<|message|>", "<|end|>"],
    ("granite",): ["<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>"],
}


@pytest.mark.parametrize("stride", sampled([6, 1], lambda stride: stride > 1))
def test_a_published_template_is_faulted_only_on_another_familys_vocabulary(tiny, tmp_path, stride):
    def faults(path):
        return [id for id, _ in found(path) if id.startswith("template")]

    real.read("SOURCES.md")
    for file in sorted(real.FOLDER.glob("*/chat_template*.jinja"))[::stride]:
        own = [names for key, names in OWN_MARKERS.items() if file.parent.name.startswith(key)]
        on_glm = published.copy(tiny.path, tmp_path / "a.gguf", {TEMPLATE: file.read_text()})
        assert faults(on_glm) == (["template-foreign"] if own else []), file
        for names in own:
            names = [*names, *(f"<unused{n}>" for n in range(7 - len(names)))]
            assert not faults(of_another_family(tiny, tmp_path, names, file.read_text(), {})), file


@pytest.mark.parametrize(
    ("markers", "template", "is_foreign"),
    [
        (["<|im_start|>"], tiny_vocab.TEMPLATE, True),
        (["<a>"], tiny_vocab.TEMPLATE, False),  # as in Zephyr, whose markers are plain text
        (["[INST]"], "<b>{{ messages }}", False),
        (tiny_vocab.SPECIAL, "[INST] {{ messages }} [/INST]", True),
        (tiny_vocab.SPECIAL, "<|user|>{{ messages }}<|end|><|assistant|>", True),
    ],
)
def test_a_foreign_template_fails_a_strict_check(tiny, tmp_path, markers, template, is_foreign):
    names = [*markers, *(f"<unused{n}>" for n in range(7 - len(markers)))]
    path = of_another_family(tiny, tmp_path, names, template, {})
    assert (("template-foreign", "warning") in found(path)) == is_foreign


@pytest.mark.parametrize(
    ("name", "dtype", "evidence"),
    [
        ("blk.1.attn_norm.weight", np.float16, "blk.1.attn_norm.weight is F16, and must be F32"),
        ("blk.1.ffn_down.weight", np.int32, "blk.1.ffn_down.weight is I32"),
        ("token_embd.weight", np.int8, "token_embd.weight is I8"),
    ],
)
def test_a_type_that_llama_cpp_loads_and_cannot_compute(tiny, tmp_path, name, dtype, evidence):
    def retype(each, data):
        return (100 * data).astype(dtype) if each == name else data

    (finding,) = check(published.copy(tiny.path, tmp_path / "a.gguf", {}, retype)).findings
    assert (finding.id, evidence in finding.evidence) == ("load-refused", True)


def test_harmonys_end_is_no_stop(tiny, tmp_path):
    names = ["<|return|>", "<|end|>", "<|call|>", "<|start|>", "<|channel|>", "<|message|>"]
    end = IDS["<|endoftext|>"] + 1
    template = real.text("gpt-oss-20b/chat_template.jinja")
    path = of_another_family(tiny, tmp_path, names, template, {EOT: end})
    source = real.copy(tmp_path / "source", "gpt-oss-20b/config.json")
    edit_json(source / "config.json", eos_token_id=end - 1, hidden_size=64, vocab_size=320)
    for options in ({}, {"source": source}):
        assert found(path, **options) == errors("stop-wrong")
    (fixed,) = repair(path, "b.gguf").written
    assert judges.metadata(fixed)[ALL_IDS] == [end - 1]


def test_stop_ids_are_compared_for_an_architecture_that_we_do_not_convert(tiny, tmp_path):
    path = of_another_family(tiny, tmp_path, ["<a>", "<b>", "<c>", "<d>", "<e>"], None, {})
    first = IDS["<|endoftext|>"]
    write_json(tmp_path / "s/config.json", {"architectures": ["NemotronHForCausalLM"]})
    write_json(tmp_path / "s/generation_config.json", {"eos_token_id": [first, first + 2]})
    result = repair(path, "b.gguf", source=tmp_path / "s")
    assert [finding.id for finding in result.repaired] == ["stop-missing"]
    assert judges.stop_set(result.written[0]) == {first, first + 2}
    assert len([what for what in result.unchecked if "against the source" in what]) == 2


def test_glm_4s_stop_ids_are_ordinary_text_in_glm_5(tmp_path):
    folder = real.copy(tmp_path / "glm", "GLM-5/config.json", "GLM-5/tokenizer.json")
    path = convert(folder, vocab_only=True).files[0].path
    data = path.read_bytes().replace(struct.pack("<I", 154827), struct.pack("<I", 151336))
    path.write_bytes(data)
    result = repair(path, in_place=True)
    assert [finding.id for finding in result.repaired] == ["stop-wrong", "stop-missing"]
    assert result.remaining == ()
    assert judges.stop_set(path) == {154820, 154827, 154829}


def test_an_unknown_id_cannot_be_ignored(tiny):
    assert len({kind.id for kind in KINDS}) == len(KINDS)
    with pytest.raises(OptionError, match="'stop-mising'"):
        check(tiny.path, ignore=["stop-mising"])
