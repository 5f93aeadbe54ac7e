"""Each fault is named before anything is written."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glmtool.convert import convert
from glmtool.report import (
    DamagedError,
    GlmtoolError,
    InputError,
    MismatchError,
    NotFoundError,
    OptionError,
    UnsupportedError,
)
from tests.support import synthetic
from tests.support.cases import sampled
from tests.support.files import edit_json, write_json, write_safetensors, write_shards

NORM = "model.norm.weight"
YARN = {"rope_type": "yarn", "factor": 2}


def refusal(error, source, **options):
    with pytest.raises(error) as caught:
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


def quantised(**values):
    return {"quantization_config": values}


def compressed(**values):
    return quantised(**{"quant_method": "compressed-tensors", "format": "pack-quantized"} | values)


MLX = {"group_size": 64, "bits": 4, "mode": "affine"}  # mlx-lm saves this under both keys
ROTATION = {"R4": {"type": "hadamard", "apply": [{"targets": ["Linear"], "location": "input"}]}}


@pytest.mark.parametrize(
    ("change", "error", "named"),
    [
        ({"architectures": ["BertModel"]}, UnsupportedError, "ChatGLMModel"),
        ({"architectures": None, "model_type": None}, UnsupportedError, "ChatGLMModel"),
        ({"hidden_size": None}, InputError, "hidden_size"),
        ({"hidden_size": "64"}, InputError, "'64'"),
        ({"num_attention_heads": 0}, InputError, "num_attention_heads"),
        ({"num_key_value_heads": 3}, InputError, " 3 "),
        ({"head_dim": 32}, UnsupportedError, " 32 "),
        ({"partial_rotary_factor": 0.2}, InputError, " 3 "),
        ({"rms_norm_eps": float("nan")}, InputError, "rms_norm_eps"),
        ({"hidden_act": "gelu"}, UnsupportedError, "'gelu'"),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 2}}, UnsupportedError, "'dynamic'"),
        ({"rope_scaling": YARN | {"beta_fast": 16}}, UnsupportedError, "beta_fast"),
        (quantised(quant_method="awq"), UnsupportedError, "AWQ"),
        (quantised(quant_method="hqq"), UnsupportedError, "'hqq'"),
        (quantised(load_in_4bit=True), UnsupportedError, "bitsandbytes"),
        (quantised(quant_method="bitsandbytes"), UnsupportedError, "bitsandbytes"),
        (quantised(**MLX) | {"quantization": MLX}, UnsupportedError, "MLX"),
        ({"quantization_bit": 4}, UnsupportedError, "ChatGLM"),
        (quantised(quant_method="gptq"), InputError, "bits"),
        (quantised(quant_method="gptq", checkpoint_format="marlin"), UnsupportedError, "'marlin'"),
        (quantised(quant_method="gptq", rotation="hadamard"), UnsupportedError, "'hadamard'"),
        (quantised(quant_method="modelopt", quant_algo="NVFP4_AWQ"), UnsupportedError, "_AWQ'"),
        (compressed(format="mxfp4-pack-quantized"), UnsupportedError, "'mxfp4-pack-quantized'"),
        (compressed(sparsity_config={"format": "sparse-bitmask"}), UnsupportedError, "bitmask"),
        (compressed(transform_config={"config_groups": ROTATION}), UnsupportedError, "rotated"),
        ({"intermediate_size": 128}, MismatchError, "[256, 64]"),
        ({"num_hidden_layers": 400}, NotFoundError, "model.layers.2.input_layernorm.weight"),
        ({"num_hidden_layers": 1}, MismatchError, "model.layers.1.input_layernorm.weight"),
        ({"attention_bias": False}, MismatchError, "model.layers.0.self_attn.k_proj.bias"),
    ],
)
def test_config(checkpoint, change, error, named):
    edit_json(checkpoint / "config.json", **change)
    message = refusal(error, checkpoint)
    assert named in message and "config.json" in message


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
    assert next(iter(change)) in refusal(UnsupportedError, checkpoint)


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (lambda data: None, NotFoundError),
        (lambda data: data[:-1], DamagedError),
        (lambda data: data[:20], DamagedError),
        (lambda data: b"", DamagedError),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", InputError),
        (lambda data: data.replace(b"[64]", b"[65]"), DamagedError),
        (lambda data: data.replace(b"norm", b"nurm"), InputError),
    ],
)
def test_shard(sharded, damage, error):
    shard = sharded / "b.safetensors"
    data = damage(shard.read_bytes())
    shard.unlink() if data is None else shard.write_bytes(data)
    assert "b.safetensors" in refusal(error, sharded)


@pytest.mark.parametrize("file", ["../b.safetensors", "/b.safetensors"])
def test_an_index_cannot_point_outside_its_folder(sharded, file):
    write_json(sharded / "model.safetensors.index.json", {"weight_map": {NORM: file}})
    assert repr(file) in refusal(InputError, sharded)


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
    assert "I8" in refusal(UnsupportedError, checkpoint)


def test_no_weights_is_enough_only_for_the_vocabulary(checkpoint):
    (checkpoint / "model.safetensors").unlink()
    assert "model.safetensors" in refusal(NotFoundError, checkpoint)
    assert convert(checkpoint, vocab_only=True).files[0].tensors == ()


@pytest.mark.parametrize(
    ("source", "options", "error", "named"),
    [
        ("./missing/folder", {}, NotFoundError, "missing/folder"),
        ("tiny-glm/config.json", {}, OptionError, "tiny-glm/config.json"),
        (".", {}, NotFoundError, "config.json"),
        ("tiny-glm", {"revision": "main"}, OptionError, "revision"),
        ("tiny-glm", {"outtype": "q9"}, OptionError, "bf16, f16, f32, iq1_m"),
        ("https://huggingface.co/datasets/a/b", {}, OptionError, "datasets/a/b"),
        ("https://huggingface.co/a/b/tree/main/folder", {}, OptionError, "main/folder"),
        ("tiny-glm", {"base": "tiny-glm"}, OptionError, "--base"),
        ("tiny-glm", {"chatglm_version": 2}, OptionError, "--chatglm-version"),
        ("tiny-glm", {"eog": ["<|nope|>"]}, OptionError, "<|nope|>"),
        ("tiny-glm", {"eog": ["320"]}, OptionError, "--eog 320"),
        ("tiny-glm", {"chat_template": "missing.jinja"}, NotFoundError, "missing.jinja"),
        ("tiny-glm", {"threads": 0}, OptionError, "threads"),
    ],
)
def test_arguments(checkpoint, source, options, error, named):
    assert named in refusal(error, source, **options)


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=3,
)


@pytest.mark.parametrize("examples", sampled([25, 100], lambda examples: examples == 25))
def test_any_value_in_the_config_gives_a_plan_or_a_clear_error(checkpoint, examples):
    extra = ["rope_scaling", "rope_parameters", "partial_rotary_factor", "tie_word_embeddings"]
    keys = st.sampled_from([*synthetic.SMALL, *extra, "eos_token_id", "quantization_config"])

    @settings(max_examples=examples)
    @given(keys, ANY_JSON)
    def check(key, value):
        (checkpoint / "config.json").write_text(json.dumps(synthetic.SMALL | {key: value}))
        try:
            assert convert(checkpoint, dry_run=True).parameters == 102_976
        except GlmtoolError as error:
            assert "config.json" in str(error)

    check()


def test_mlxs_experts_are_named_also_when_they_are_not_quantised(checkpoint):
    experts = {"model.layers.1.mlp.switch_mlp.up_proj.weight": synthetic.random_tensors()[NORM]}
    synthetic.checkpoint(checkpoint, synthetic.random_tensors() | experts)
    assert "MLX" in refusal(UnsupportedError, checkpoint)
