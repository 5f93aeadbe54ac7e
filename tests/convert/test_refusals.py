"""Each fault is named before anything is written."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmtool.convert import convert
from glmtool.report import GlmtoolError
from tests.support import synthetic
from tests.support.files import edit_json, write_json, write_safetensors, write_shards

NORM = "model.norm.weight"
YARN = {"rope_type": "yarn", "factor": 2}


def refusal(source, **options):
    with pytest.raises(GlmtoolError) as caught:
        convert(source, "out/a.gguf", **options)
    assert not Path("out").exists()
    return str(caught.value)


@pytest.fixture
def sharded(checkpoint):
    (checkpoint / "model.safetensors").unlink()
    tensors = synthetic.random_tensors()
    weight_map = {name: "b.safetensors" if name == NORM else "a.safetensors" for name in tensors}
    write_shards(checkpoint, weight_map, tensors.get)
    return checkpoint


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"architectures": ["BertModel"]}, "The supported ones are ChatGLMModel, "),
        ({"architectures": None, "model_type": None}, "names no architecture"),
        ({"hidden_size": None}, "has no hidden_size"),
        ({"hidden_size": "64"}, "must be a whole number"),
        ({"num_attention_heads": 0}, "must be a whole number"),
        ({"num_key_value_heads": 3}, "cannot share 3"),
        ({"head_dim": 32}, "fill the width"),
        ({"partial_rotary_factor": 0.2}, "rotates 3 of"),
        ({"rms_norm_eps": float("nan")}, "must be a positive number"),
        ({"hidden_act": "gelu"}, "is 'gelu'"),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 2}}, "is 'dynamic'"),
        ({"rope_scaling": YARN | {"beta_fast": 16}}, "beta_fast in rope_scaling in"),
        ({"quantization_config": {"quant_method": "awq"}}, "Use the model's 16-bit checkpoint"),
        ({"quantization_config": {"quant_method": "gptq"}}, "with 'gptq'. Use the model's 16-bit"),
        ({"quantization_config": {"load_in_4bit": True}}, "Use the model's 16-bit checkpoint"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "with 'bitsandbytes'"),
        ({"quantization_config": {"quant_method": "compressed-tensors"}}, "16-bit checkpoint"),
        ({"intermediate_size": 128}, "has shape [192, 64], and config.json implies [256, 64]"),
        ({"num_hidden_layers": 400}, "no tensor model.layers.2.input_layernorm.weight"),
        ({"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight"),
        ({"attention_bias": False}, "model.layers.0.self_attn.k_proj.bias"),
    ],
)
def test_config(checkpoint, change, cause):
    edit_json(checkpoint / "config.json", **change)
    message = refusal(checkpoint)
    assert cause in message
    assert "config.json" in message


@pytest.mark.parametrize(
    "change",
    [
        {"rmsnorm": False},
        {"add_bias_linear": True},
        {"apply_residual_connection_post_layernorm": True},
        {"multi_query_attention": False},
        {"position_encoding_2d": True},
    ],
)
def test_chatglm_settings_that_llama_cpp_would_ignore(checkpoint, change):
    write_json(checkpoint / "config.json", synthetic.original_config(synthetic.SMALL) | change)
    assert refusal(checkpoint).startswith(f"{next(iter(change))} in ")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: None, "lacks b.safetensors"),
        (lambda data: data[:-1], "b.safetensors is cut short"),
        (lambda data: data[:20], "b.safetensors is cut short"),
        (lambda data: b"", "b.safetensors is not a safetensors file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "is a Git LFS pointer"),
        (lambda data: data.replace(b"[64]", b"[65]"), "b.safetensors is damaged"),
        (lambda data: data.replace(b"norm", b"nurm"), "b.safetensors, which does not hold it"),
    ],
)
def test_shard(sharded, damage, cause):
    shard = sharded / "b.safetensors"
    data = damage(shard.read_bytes())
    shard.unlink() if data is None else shard.write_bytes(data)
    assert cause in refusal(sharded)


@pytest.mark.parametrize("file", ["../b.safetensors", "/b.safetensors"])
def test_an_index_cannot_point_outside_its_folder(sharded, file):
    write_json(sharded / "model.safetensors.index.json", {"weight_map": {NORM: file}})
    assert "points outside its folder" in refusal(sharded)


def test_stray_weights_and_code_are_not_read(sharded):
    write_safetensors(sharded / "stale.safetensors", {"unknown": np.zeros(1, np.float32)})
    (sharded / "tokenization_chatglm.py").write_text("open('ran', 'w')")
    auto_map = {"AutoTokenizer": ["tokenization_chatglm.ChatGLM4Tokenizer", None]}
    edit_json(sharded / "tokenizer_config.json", auto_map=auto_map)
    assert convert(sharded).files[0].path.exists()
    assert not Path("ran").exists()


def test_integer_weights(checkpoint):
    tensors = synthetic.random_tensors() | {NORM: np.ones(64, np.int8)}
    write_safetensors(checkpoint / "model.safetensors", tensors)
    assert "is I8. Use the model's 16-bit checkpoint" in refusal(checkpoint)


def test_no_weights_is_enough_only_for_the_vocabulary(checkpoint):
    (checkpoint / "model.safetensors").unlink()
    assert "has no weights" in refusal(checkpoint)
    assert convert(checkpoint, vocab_only=True).files[0].tensors == ()


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("./missing/folder", {}, "does not exist, and is not a Hub id"),
        ("tiny-glm/config.json", {}, "is a file"),
        (".", {}, "has no config.json"),
        ("tiny-glm", {"revision": "main"}, "applies to Hub ids only"),
        ("tiny-glm", {"outtype": "q9"}, "Use one of bf16, f16, f32, iq1_m"),
        ("https://huggingface.co/datasets/a/b", {}, "not a link to the top of a model's"),
        ("https://huggingface.co/a/b/tree/main/folder", {}, "not a link to the top of a model's"),
        ("tiny-glm", {"base": "tiny-glm"}, "takes no --base"),
        ("tiny-glm", {"chatglm_version": 2}, "takes no --chatglm-version"),
        ("tiny-glm", {"eog": ["<|nope|>"]}, "is no token of this vocabulary"),
        ("tiny-glm", {"eog": ["320"]}, "an id below 320"),
        ("tiny-glm", {"chat_template": "missing.jinja"}, "Cannot read missing.jinja"),
        ("tiny-glm", {"threads": 0}, "at least 1"),
    ],
)
def test_arguments(checkpoint, source, options, cause):
    assert cause in refusal(source, **options)


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=3,
)


def test_any_value_in_the_config_gives_a_plan_or_a_clear_error(checkpoint):
    extra = ["rope_scaling", "rope_parameters", "partial_rotary_factor", "tie_word_embeddings"]
    keys = st.sampled_from([*synthetic.SMALL, *extra, "eos_token_id", "quantization_config"])

    @given(keys, ANY_JSON)
    def check(key, value):
        (checkpoint / "config.json").write_text(json.dumps(synthetic.SMALL | {key: value}))
        try:
            assert convert(checkpoint, dry_run=True).parameters == 102_976
        except GlmtoolError as error:
            assert "config.json" in str(error)

    check()
