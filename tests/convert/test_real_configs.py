"""Each published config, at its real size."""

import math
import re

import pytest

from glmtool.convert import convert
from glmtool.storage.gguf.reader import read_header
from tests.support import real, sparse, tiny_vocab
from tests.support.cases import sampled
from tests.support.files import write_json

GLM5 = {
    "block_count": 79,
    "nextn_predict_layers": 1,
    "context_length": 202752,
    "leading_dense_block_count": 3,
    "expert_count": 256,
    "expert_used_count": 8,
    "expert_feed_forward_length": 2048,
    "expert_gating_func": 2,
    "expert_weights_scale": 2.5,
    "attention.head_count_kv": 1,
    "attention.key_length": 576,
    "attention.key_length_mla": 256,
    "attention.q_lora_rank": 2048,
    "attention.indexer.top_k": 2048,
    "attention.indexer.types": [True] * 78,
    "rope.dimension_count": 64,
    "rope.freq_base": 1e6,
}
GLM52 = GLM5 | {
    "context_length": 1048576,
    "rope.freq_base": 8e6,
    "attention.indexer.types": [True] * 2 + [True, False, False, False] * 19,
}
CHATGLM = {"block_count": 28, "rope.dimension_count": 64, "rope.freq_base": 1e4}
GLM4_STOPS, GLM5_STOPS = sorted(real.GLM4_STOPS), [154820, 154827, 154829]
EXPECTED = {
    "chatglm2-6b": ("chatglm", [2], CHATGLM),
    "chatglm3-6b": ("chatglm", [2, 64795, 64797], CHATGLM | {"context_length": 8192}),
    "chatglm3-6b-32k": ("chatglm", [2, 64795, 64797], CHATGLM | {"rope.freq_base": 5e5}),
    "GLM-4.1V-9B-Thinking": (
        "glm4",
        [*GLM4_STOPS, 151348],
        {"block_count": 40, "rope.dimension_count": 64, "rope.dimension_sections": [8, 12, 12, 0]},
    ),
    "GLM-4.5": (
        "glm4moe",
        GLM4_STOPS,
        {
            "block_count": 93,
            "expert_count": 160,
            "expert_gating_func": 2,
            "attention.key_length": 128,
            "rope.dimension_count": 64,
            "rope.freq_base": 1e6,
        },
    ),
    "GLM-5": ("glm-dsa", GLM5_STOPS, GLM5),
    "GLM-5.1": ("glm-dsa", GLM5_STOPS, GLM5),
    "GLM-5.2": ("glm-dsa", GLM5_STOPS, GLM52),
    "GLM-5.2-FP8": ("glm-dsa", GLM5_STOPS, GLM52),
    "GLM-5.3-Flash": (
        "glm5-next",
        GLM5_STOPS,
        {
            "block_count": 46,
            "expert_count": 288,
            "attention.head_count_kv": [0, 0, 0, 1] * 11 + [0, 1],
            "attention.indexer.kpool": 4,
            "kda.gate_lower_bound": -5,
            "swiglu_clamp_exp": [10] * 46,
            "rope.dimension_count": 0,
        },
    ),
    "Qwen3": ("qwen3", [151645], {"block_count": 36, "rope.freq_base": 1e6}),
}


@pytest.mark.parametrize("model", EXPECTED)
def test_the_metadata(tmp_path, model):
    architecture, stops, expected = EXPECTED[model]
    real.copy(tmp_path, f"{model}/config.json")
    if model.startswith("chatglm"):
        real.copy(tmp_path, "chatglm3-6b/tokenizer.model", f"{model}/tokenizer_config.json")
    else:  # the config alone names the stop tokens here, and any small vocabulary will do
        write_json(tmp_path / "tokenizer.json", tiny_vocab.tokenizer_json() | {"added_tokens": []})
    header = read_header(convert(tmp_path, vocab_only=True).files[0].path)
    assert {key: header.metadata[f"{architecture}.{key}"].value for key in expected} == expected
    assert sorted(header.get_list("tokenizer.ggml.eos_token_ids", int)) == stops


@pytest.mark.parametrize(
    ("model", "changes", "billions"),
    sampled(
        [
            ("GLM-4.5", {"num_hidden_layers": 4}, 10),
            ("GLM-4.5", {}, 357),
            ("GLM-5.2-FP8", {}, 753),
            ("GLM-5.3-Flash", {}, 321),
        ],
        lambda model, changes, billions: changes,
    ),
)
def test_the_plan_has_a_place_for_each_of_transformers_weights(tmp_path, model, changes, billions):
    folder = sparse.checkpoint(tmp_path / model, model, **changes)
    result = convert(folder, dry_run=True)
    shapes = [shape for name, shape in sparse.tensor_shapes(folder).items() if "visual" not in name]
    assert result.parameters == sum(map(math.prod, shapes))
    assert round(result.parameters / 1e9) == billions
    assert re.fullmatch(
        rf"{model.removesuffix('-FP8')}-\d+x[\d.]+B-BF16.gguf", result.files[0].path.name
    )
