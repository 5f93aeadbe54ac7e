"""A publisher corrects the source without editing it."""

import shutil

import pytest
from gguf import Keys

from glmtool.convert import convert
from glmtool.markup.templates.template import TemplateError
from glmtool.report import (
    InputError,
    NeedsOptionError,
)
from tests.support import judges, synthetic, tiny_vocab
from tests.support.files import write_json


def test_a_tokenizer_that_was_left_behind(checkpoint, tmp_path):
    expected = convert(checkpoint).files[0].path.read_bytes()
    shutil.copytree(checkpoint, tmp_path / "base")
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        (checkpoint / name).unlink()
    with pytest.raises(NeedsOptionError, match="--tokenizer"):
        convert(checkpoint, force=True)
    assert convert(checkpoint, tokenizer="base", force=True).files[0].path.read_bytes() == expected


def test_a_borrowed_tokenizer_keeps_the_fine_tunes_added_tokens(checkpoint, tmp_path):
    tiny_vocab.write(tmp_path / "base")
    (checkpoint / "tokenizer.json").unlink()
    write_json(checkpoint / "added_tokens.json", {"<|done|>": 310})
    write_json(checkpoint / "tokenizer_config.json", {"eos_token": "<|done|>"})
    stop = convert(checkpoint, tokenizer="base").stop_tokens[0]
    assert (stop.id, stop.text) == (310, "<|done|>")


def test_the_flags(checkpoint, tmp_path, glmtool):
    template = "{% for m in messages %}{{ m.content }}<|system|>{% endfor %}"
    (tmp_path / "t.jinja").write_text(template, "utf-8-sig")
    corrections = {
        "general.basename": "better",
        "general.finetune": "Chat",
        "general.license": "mit",
        "general.type": None,
        "general.tags": ["a"],
        "general.base_models": [{"name": "glm-4-9b", "organization": "THUDM"}],
        "general.sampling.temp": 1,
        "chatglm.context_length": 256,
        "chatglm.rope.freq_base": 500,
    }
    write_json(tmp_path / "m.json", corrections)
    flags = ["--chat-template", "t.jinja", "--metadata", "m.json", "--eog", "Paris", "--eog", 7]
    path = glmtool("convert", checkpoint, *flags, "--no-mtp").stdout.strip()
    stored = judges.metadata(path)
    assert path == "better-103K-Chat-F32.gguf"
    assert stored["tokenizer.chat_template"] == template
    added = {7, *tiny_vocab.ids("Paris", "<|system|>")}
    assert set(stored["tokenizer.ggml.eos_token_ids"]) == tiny_vocab.STOPS | added
    assert stored["general.base_model.0.organization"] == "THUDM"
    del corrections["general.base_models"]
    assert {key: stored.get(key) for key in corrections} == corrections
    twin = convert(synthetic.checkpoint(tmp_path / "twin", rope_theta=500)).files[0].path
    assert (judges.logits(path, range(64)) == judges.logits(twin, range(64))).all()


@pytest.mark.parametrize(
    "correction",
    [
        {"general.architecture": "llama"},
        {"general.alignment": 64},
        {"general.name": 3},
        {"general.name": ["a"]},
        {"general.sampling.top_p": 2},
        {"general.base_models": ["a"]},
        {"chatglm.block_count": 1},
        {"chatglm.context_length": "long"},
        {"llama.context_length": 8},
        {"tokenizer.ggml.pre": "qwen2"},
        {"custom": {"general.architecture": "llama"}},
        {"custom": {"tokenizer.ggml.pre": "qwen2"}},
        {"custom": ["general.mine"]},
    ],
)
def test_a_correction_that_would_break_the_file(checkpoint, tmp_path, correction):
    write_json(tmp_path / "m.json", correction)
    with pytest.raises(InputError, match=next(iter(correction))):
        convert(checkpoint, metadata="m.json")


@pytest.mark.parametrize(
    ("correction", "nearest"),
    [
        ({"general.licence": "mit"}, "general.license"),
        ({"general.licence": None}, "general.license"),
        ({"General.Name": "a"}, "general.name"),
        ({"general.name ": "a"}, "general.name"),
        ({"license": "mit"}, "general.license"),
        ({"general.license_name": "a"}, "general.license.name"),
        ({"general.sampling.temperature": 1}, "general.sampling.temp"),
        ({"general.base_model.2.nam": "a"}, "general.base_model.2.name"),
        ({"general.datasets": [{"organisation": "a"}]}, "general.dataset.0.organization"),
        ({"context_length": 8}, "chatglm.context_length"),
    ],
)
def test_an_unknown_key_is_refused_with_the_nearest(checkpoint, tmp_path, correction, nearest):
    write_json(tmp_path / "m.json", correction)
    with pytest.raises(InputError) as caught:
        convert(checkpoint, metadata="m.json")
    assert f"{nearest}?" in caught.value.remedy


def test_the_gguf_packages_descriptive_keys_and_custom_ones(checkpoint, tmp_path):
    keys = {key.format(id=0) for name, key in vars(Keys.General).items() if name.isupper()}
    keys -= {"general.architecture", "general.alignment", "general.file_type"}
    keys -= {"general.quantization_version"}
    values = dict.fromkeys([*keys, "general.source.huggingface.repository"], "a")
    values |= {key: 1 for key in keys if ".sampling." in key and not key.endswith(".sequence")}
    values |= {"general.tags": ["a"], "general.languages": ["a"]}
    values |= {"general.base_model.count": 1, "general.dataset.count": 1}
    values |= {"general.trained_on": "tickets", "general.notes": "a"}
    custom = {"general.licence": "deliberate"}
    write_json(tmp_path / "m.json", values | {"custom": custom})
    stored = judges.metadata(convert(checkpoint, metadata="m.json").files[0].path)
    assert {key: stored[key] for key in values | custom} == values | custom


@pytest.mark.parametrize(
    "text",
    [
        '{"general.name": "a", "general.name": "b"}',
        '{"general.base_models": [{"name": "a", "name": "b"}]}',
        '{"general.name": "a", "custom": {"general.name": "b"}}',
        '{"general.base_model.0.name": "a", "general.base_models": [{"name": "b"}]}',
    ],
)
def test_a_key_with_two_values(checkpoint, tmp_path, text):
    (tmp_path / "m.json").write_text(text)
    with pytest.raises(InputError, match="name'"):
        convert(checkpoint, metadata="m.json")


def test_a_number_in_quotes(checkpoint, tmp_path):
    quoted = {"general.sampling.temp": "0.5", "chatglm.context_length": "64", "general.name": "7"}
    write_json(tmp_path / "m.json", quoted)
    stored = judges.metadata(convert(checkpoint, metadata="m.json").files[0].path)
    assert [stored[key] for key in quoted] == [0.5, 64, "7"]


def test_a_numbered_key_outlasts_the_list_that_follows_it(checkpoint, tmp_path):
    corrections = {"general.base_model.0.url": "a", "general.base_models": [{"name": "b"}]}
    write_json(tmp_path / "m.json", corrections)
    stored = judges.metadata(convert(checkpoint, metadata="m.json").files[0].path)
    assert (stored["general.base_model.0.url"], stored["general.base_model.0.name"]) == ("a", "b")


def test_a_chosen_template_must_render(checkpoint, tmp_path):
    (tmp_path / "t.jinja").write_text("{% if %}")
    with pytest.raises(TemplateError, match="--chat-template"):
        convert(checkpoint, chat_template="t.jinja")
