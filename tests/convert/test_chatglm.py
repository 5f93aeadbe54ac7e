"""chatglm2 and chatglm3, whose rope_ratio means different things."""

import pytest

from glmtool.convert import convert
from glmtool.report import (
    NeedsOptionError,
)
from tests.support import judges, reference
from tests.support.files import edit_json, write_json
from tests.support.tiny_sentencepiece import PIECES, write_sentencepiece

ROPES = {
    2: {"rope_theta": 10000.0, "rope_scaling": {"rope_type": "linear", "factor": 16.0}},
    3: {"rope_theta": 160000.0},
}
STOPS = {2: {2}, 3: {2, PIECES + 6, PIECES + 8}}
TEMPLATE = {"chat_template": "[gMASK]sop<|user|>{{ messages[0].content }}<|assistant|>"}


def saved(folder, version, name, tokenizer_settings):
    model = reference.random_model("glm", vocab_size=416, **ROPES[version])
    reference.save_in_original_layout(model, write_sentencepiece(folder), {"_name_or_path": name})
    edit_json(folder / "config.json", rope_ratio=16)
    write_json(folder / "tokenizer_config.json", tokenizer_settings)
    return model


@pytest.mark.parametrize(
    ("version", "name", "tokenizer_settings", "stated"),
    [
        (2, "THUDM/chatglm2-6b-32k", {}, None),
        (2, "/runs/chatglm3-attempt", {"name_or_path": "THUDM/chatglm2-6b"}, None),
        (2, "", TEMPLATE, 2),
        (3, "zai-org/chatglm3-6b-32k", {}, None),
        (3, "./my-chatglm2-replacement", TEMPLATE, None),
        (3, None, {}, 3),
    ],
)
def test_each_version(tmp_path, version, name, tokenizer_settings, stated):
    model = saved(tmp_path, version, name, tokenizer_settings)
    assert reference.error(tmp_path, model, chatglm_version=stated) < 1e-4
    assert judges.stop_set(tmp_path / "model.gguf") == STOPS[version]


@pytest.mark.parametrize(
    ("name", "tokenizer_settings"),
    [
        ("/runs/chatglm3-6b", {}),
        ("THUDM/chatglm2-6b", TEMPLATE),
        ("x", {"chat_template": "<|user|>"}),
    ],
)
def test_where_it_is_unclear_and_matters_it_asks(tmp_path, name, tokenizer_settings, reporter):
    saved(tmp_path, 3, name, tokenizer_settings)
    with pytest.raises(NeedsOptionError, match="--chatglm-version"):
        convert(tmp_path)
    edit_json(tmp_path / "config.json", "rope_ratio")
    assert judges.stop_set(convert(tmp_path, reporter=reporter).files[0].path) == STOPS[3]
    assert "--chatglm-version" in reporter.notices[0]


def test_a_fine_tunes_own_token_is_not_renamed(tmp_path):
    added = {PIECES + 6: {"content": "<mine>"}}
    saved(tmp_path, 2, "x", {"added_tokens_decoder": added})
    edit_json(tmp_path / "config.json", "rope_ratio")
    path = convert(tmp_path).files[0].path
    assert judges.token_ids(path, ["<mine>"]) == [[PIECES + 6]]
    assert judges.stop_set(path) == STOPS[2]


def test_a_missing_tokenizer_is_named_before_the_version(tmp_path):
    saved(tmp_path, 3, "x", {})
    (tmp_path / "tokenizer.model").unlink()
    with pytest.raises(NeedsOptionError, match="--tokenizer"):
        convert(tmp_path, chatglm_version=3)
