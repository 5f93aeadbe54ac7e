from pathlib import Path

import pytest

from glmtool.chat.defaults import model_sampling
from glmtool.convert import cached_conversion, convert
from glmtool.convert.read.general import NameParts
from glmtool.report import NeedsOptionError, Quiet
from glmtool.storage.gguf.reader import read_header
from tests.support import judges, real
from tests.support.files import edit_json, write_json

CARD = """---
license: other
license_name: glm-4
license_link: https://example.org/LICENSE
base_model: [THUDM/glm-4-9b, /data/run-7]
language: [zh, no]
tags: glm
pipeline_tag: text-generation
---
# A model
"""


def metadata(folder, **options):
    return judges.metadata(convert(folder, **options).files[0].path)


def test_the_real_config_of_glm_4_9b_chat(tmp_path):
    folder = real.glm4_ranks(tmp_path / "glm-4-9b-chat")
    real.copy(folder, "glm-4-9b-chat/config.json", "glm-4-9b-chat/generation_config.json")
    path = convert(folder, vocab_only=True).files[0].path
    stored = {key: entry.value for key, entry in read_header(path).metadata.items()}
    expected = {
        "chatglm.block_count": 40,
        "chatglm.context_length": 131072,
        "chatglm.feed_forward_length": 13696,
        "chatglm.attention.head_count_kv": 2,
        "chatglm.attention.layer_norm_rms_epsilon": 1.5625e-07,
        "chatglm.rope.dimension_count": 64,
        "chatglm.rope.freq_base": 5e6,
        "general.sampling.temp": 0.8,
        "general.sampling.top_p": 0.8,
    }
    assert {key: stored[key] for key in expected} == pytest.approx(expected)
    assert stored["tokenizer.ggml.eos_token_ids"] == [151329, 151336, 151338]
    assert path.name == "glm-4-9B-chat-vocab.gguf"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_model_card(checkpoint, newline):
    (checkpoint / "README.md").write_text(CARD, "utf-8-sig", newline=newline)
    stored = metadata(checkpoint)
    assert {
        "general.name": "tiny-glm",
        "general.license": "other",
        "general.license.name": "glm-4",
        "general.license.link": "https://example.org/LICENSE",
        "general.base_model.count": 2,
        "general.base_model.0.name": "glm-4-9b",
        "general.base_model.0.organization": "THUDM",
        "general.base_model.0.repo_url": "https://huggingface.co/THUDM/glm-4-9b",
        "general.base_model.1.name": "run-7",
        "general.languages": ["zh", "no"],
        "general.tags": ["glm", "text-generation"],
    }.items() <= stored.items()
    assert "general.base_model.1.repo_url" not in stored


@pytest.mark.parametrize("card", [b"---\nlicense: [\n---\n", b"---\nlicense: mit\n---\n\xe9"])
def test_a_licence_that_cannot_be_read_must_be_given(checkpoint, card):
    (checkpoint / "README.md").write_bytes(card)
    write_json(Path("other.json"), {"general.finetune": "Chat"})
    for options in ({}, {"metadata": "other.json"}):
        with pytest.raises(NeedsOptionError, match="--metadata"):
            convert(checkpoint, **options)
    write_json(Path("keys.json"), {"general.license": "mit"})
    assert metadata(checkpoint, metadata="keys.json")["general.license"] == "mit"


def test_a_card_with_no_yaml_may_have_any_encoding(checkpoint):
    (checkpoint / "README.md").write_text("# 模型", "gbk")
    assert "general.license" not in metadata(checkpoint)


@pytest.mark.parametrize(("do_sample", "expected"), [(False, 0), (True, 0.5), (None, 0.5)])
def test_a_model_that_does_not_sample_is_greedy(checkpoint, do_sample, expected):
    write_json(checkpoint / "generation_config.json", {"do_sample": do_sample, "temperature": 0.5})
    path = convert(checkpoint, modelfile=True).files[0].path
    assert model_sampling(read_header(path), Quiet()).temperature == expected
    assert f"PARAMETER temperature {expected:.1f}\n" in Path("Modelfile").read_text()


def test_a_bad_sampling_value_is_only_a_warning(checkpoint, reporter):
    defaults = {"temperature": 1, "top_k": 20, "top_p": "high", "repetition_penalty": 1.5}
    write_json(checkpoint / "generation_config.json", defaults)
    stored = metadata(checkpoint, reporter=reporter)
    assert {key: value for key, value in stored.items() if "sampling" in key} == {
        "general.sampling.temp": 1.0,
        "general.sampling.top_k": 20,
        "general.sampling.penalty_repeat": 1.5,
    }
    assert "top_p" in reporter.warnings[0]


NAMED = [{"name": "default", "template": "D"}, {"name": "tool_use", "template": "T"}]
BOTH = {"": "D", ".tool_use": "T", "s": ["tool_use"]}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, {}),
        ({"tokenizer_config.json": "D"}, {"": "D"}),
        ({"tokenizer_config.json": NAMED}, BOTH),
        ({"chat_template.json": "D"}, {"": "D"}),
        ({"processor_config.json": "D"}, {"": "D"}),
        ({"chat_template.jinja": "D", "tokenizer_config.json": "stale"}, {"": "D"}),
        ({"chat_template.jinja": "D", "additional_chat_templates/tool_use.jinja": "T"}, BOTH),
    ],
)
def test_templates_from_each_place(checkpoint, files, expected):
    (checkpoint / "chat_template.jinja").unlink()
    (checkpoint / "additional_chat_templates").mkdir()
    for name, template in files.items():
        if name.endswith(".json"):
            edit_json(checkpoint / name, chat_template=template)
        else:
            (checkpoint / name).write_text(template)
    prefix = "tokenizer.chat_template"
    stored = metadata(checkpoint).items()
    assert {key.removeprefix(prefix): value for key, value in stored if prefix in key} == expected


def test_yarn_added_by_hand_extends_the_context_and_keeps_the_base(checkpoint):
    newer = {"rope_type": "default", "rope_theta": 1e6}
    older = {"type": "yarn", "factor": 4}
    edit_json(checkpoint / "config.json", "rope_theta", rope_parameters=newer, rope_scaling=older)
    stored = metadata(checkpoint)
    assert (stored["chatglm.context_length"], stored["chatglm.rope.freq_base"]) == (2048, 1e6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("glm-4-9b", "glm-4-9B"),
        ("SmolLM2-135M-Instruct", "SmolLM2-135M-Instruct"),
        ("GLM-4.1V-9B-Thinking", "GLM-4.1V-9B-Thinking"),
        ("chatglm3-6b-32k", "chatglm3-6B-32k"),
        ("GLM-5.2-FP8", "GLM-5.2-1.5B"),
        ("my model-v2", "my-model-1.5B-v2"),
        ("模型", "模型-1.5B"),
    ],
)
def test_default_names(name, expected):
    assert NameParts.parse(name, "1.5B").file_name("Q8_0") == f"{expected}-Q8_0.gguf"


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (None, "tiny-glm-103K-F32.gguf"),
        ("new/", "new/tiny-glm-103K-F32.gguf"),
        ("tiny-glm", "tiny-glm/tiny-glm-103K-F32.gguf"),
        ("a-{ftype}.gguf", "a-f32.gguf"),
    ],
)
def test_a_dry_run_foretells_the_path_and_the_size(checkpoint, output, expected, reporter):
    foretold = convert(checkpoint, output, dry_run=True)
    assert not Path(expected).exists()
    assert convert(checkpoint, output, reporter=reporter) == foretold
    assert Path(expected).stat().st_size == foretold.files[0].size
    assert list(reporter.done.values()) == [1]


def test_a_folder_in_the_hubs_cache_has_its_repositorys_name(checkpoint, tmp_path):
    snapshot = tmp_path / "models--someone--fine-tune" / "snapshots" / "0123abcd"
    snapshot.mkdir(parents=True)
    for file in checkpoint.iterdir():
        (snapshot / file.name).symlink_to(file)
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs" / "main").write_text(snapshot.name)
    snapshot.with_name("older").mkdir()
    for folder in (snapshot, snapshot.parents[1]):
        stored = metadata(folder, force=True)
        assert stored["general.name"] == "fine-tune"
        assert stored["general.source.repo_url"] == "https://huggingface.co/someone/fine-tune"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_windows_saves_it_in_a_folder_with_any_name(checkpoint, encoding):
    expected = convert(checkpoint, dry_run=True).files[0].tensors
    folder = checkpoint.rename(checkpoint.with_name("我的 模型 [v2]"))
    edit_json(folder / "config.json", pad_token_id=-1, bos_token_id=None, eos_token_id=[-1])
    text = (folder / "config.json").read_text().replace(",", ",\n")
    (folder / "config.json").write_text(text, encoding, newline="\r\n")
    (file,) = convert(folder).files
    assert (file.tensors, file.path.name) == (expected, "我的-模型-v2-103K-F32.gguf")


def test_the_cache_converts_once_and_again_after_a_change(checkpoint, reporter):
    first = cached_conversion(checkpoint, reporter=reporter)
    (checkpoint / "training.log").write_text("step 1")
    assert cached_conversion("tiny-glm", reporter=reporter) == first
    assert len(reporter.notices) == 1
    edit_json(checkpoint / "config.json", rope_theta=5.0)
    second = cached_conversion(checkpoint)
    assert judges.metadata(second)["chatglm.rope.freq_base"] == 5
    assert not first.exists()
