import gguf
import pytest

from glmtool.convert import quantize
from glmtool.markup.templates.template import TemplateError
from glmtool.release import diff, edit
from glmtool.report import (
    NotFoundError,
    OptionError,
)
from tests.support import judges, published, tiny_vocab
from tests.support.published import TEMPLATE, at


@pytest.mark.parametrize(
    ("key", "given", "value", "kind"),
    [
        ("chatglm.context_length", "8192", 8192, "UINT32"),
        ("chatglm.rope.freq_base", "500000", 5e5, "FLOAT32"),
        ("chatglm.rope.scaling.factor", "4", 4, "FLOAT32"),
        ("general.name", "123", "123", "STRING"),
        ("general.version", "1.10", "1.10", "STRING"),
        ("general.url", "https://example.com/a=b", "https://example.com/a=b", "STRING"),
        ("general.tags", '["a", "b"]', ["a", "b"], "STRING"),
        ("tokenizer.ggml.add_eos_token", "True", True, "BOOL"),
        ("general.sampling.top_k", 20, 20, "INT32"),
        ("my.key", "uint64:7", 7, "UINT64"),
        ("my.key", "str:true", "true", "STRING"),
    ],
)
def test_a_value_gets_the_type_that_llama_cpp_expects(tiny, key, given, value, kind):
    (path,) = edit(tiny.path, "b.gguf", values={key: given}).written
    field = gguf.GGUFReader(path).fields[key]
    assert (field.contents(), field.types[-1].name) == (value, kind)
    assert [difference.name for difference in diff(tiny.path, path).differences] == [key]


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({}, OptionError, "--set"),
        ({"values": {"chatglm.context_length": "-1"}}, OptionError, "UINT32"),
        ({"values": {"chatglm.context_length": "[1]"}}, OptionError, "UINT32"),
        ({"values": {"chatglm.rope.freq_base": "NaN"}}, OptionError, "FLOAT32"),
        ({"values": {"tokenizer.ggml.tokens": "a"}}, OptionError, "JSON list"),
        ({"values": {"general.alignment": "64"}}, OptionError, "general.alignment"),
        ({"values": {"context_length": "9"}}, NotFoundError, "chatglm.context_length"),
        ({"values": {"{arch}.context_length": "x"}}, OptionError, "chatglm.context_length"),
        ({"remove": ["context_length"]}, NotFoundError, "chatglm.context_length"),
        ({"add_stops": ["<|nothing|>"]}, OptionError, "--add-stop"),
        ({"chat_template": "bad.jinja"}, TemplateError, "bad.jinja"),
    ],
)
def test_refusals(tiny, tmp_path, options, error, named):
    (tmp_path / "bad.jinja").write_text("{% if %}")
    with pytest.raises(error, match=named):
        edit(tiny.path, "b.gguf", **options)
    assert not (tmp_path / "b.gguf").exists()


def test_a_template_and_a_stop_token(tiny, tmp_path):
    path = published.copy(tiny.path, tmp_path / "a.gguf", {f"{TEMPLATE}.tool_use": "stale"})
    (tmp_path / "t.jinja").write_bytes(b"\xef\xbb\xbf{{ messages }}\r\n")
    edit(path, in_place=True, chat_template="t.jinja", add_stops=["<|system|>"])
    templates = {k: v for k, v in judges.metadata(path).items() if k.startswith(TEMPLATE)}
    assert templates == {TEMPLATE: "{{ messages }}\n"}
    assert judges.stop_set(path) == {*tiny_vocab.STOPS, tiny_vocab.IDS["<|system|>"]}


def test_an_edit_that_breaks_the_file_must_be_forced(tiny, tmp_path):
    before = (path := published.copy(tiny.path, tmp_path / "a.gguf", {})).read_bytes()
    with pytest.raises(OptionError, match="--force"):
        edit(path, in_place=True, remove=["chatglm.block_count"])
    assert path.read_bytes() == before
    edit(path, in_place=True, remove=["chatglm.block_count"], force=True)
    assert "chatglm.block_count" not in judges.metadata(path)


def test_a_dry_run_of_it_earns_a_warning(tiny, reporter):
    edit(tiny.path, dry_run=True, remove=["chatglm.block_count"], reporter=reporter)
    (warning,) = reporter.warnings
    assert "load-refused" in warning and "chatglm.block_count" in warning


def test_each_kind_of_difference(tiny, tmp_path):
    def tensors(name, data):
        data.flat[-1] += name == "output.weight"
        return None if name == "blk.0.attn_q.bias" else data

    changes = {
        "general.name": "Other",
        "tokenizer.ggml.tokens": at(319, "new"),
        TEMPLATE: tiny_vocab.TEMPLATE + "\nmore",
    }
    other = published.copy(tiny.path, tmp_path / "b.gguf", changes, tensors)
    assert [(d.section, d.name, d.detail) for d in diff(tiny.path, other).differences] == [
        ("metadata", "general.name", None),
        ("vocabulary", "tokenizer.ggml.tokens", "1 differ, first at 319: '[PAD319]' → 'new'"),
        ("template", TEMPLATE, f"@@ -2 +2,2 @@\n {tiny_vocab.TEMPLATE.splitlines()[1]}\n+more"),
        ("tensors", "blk.0.attn_q.bias", None),
        ("tensors", "output.weight", "the bytes differ"),
    ]
    assert len(diff(tiny.path, other, headers_only=True).differences) == 4
    quantised = quantize(tiny.path, outtype="q8_0").files[0].path
    assert ("F32 [320, 64]", "Q8_0 [320, 64]") in [
        (d.a, d.b) for d in diff(tiny.path, quantised).differences
    ]


def test_shards_and_alignment_are_no_difference(tiny, tmp_path):
    shards = published.copy(tiny.path, tmp_path / "a.gguf", split_max_tensors=10)
    aligned = published.copy(tiny.path, tmp_path / "b.gguf", {"general.alignment": 512})
    assert diff(shards[1], aligned).differences == ()
