"""transformers is the oracle, and unmodified llama.cpp runs what we wrote."""

import json

import pytest

from glmtool.convert import convert, stream
from tests.support import judges, real, reference, synthetic, tiny_vocab
from tests.support.files import edit_json, write_json, write_safetensors

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
CASES = {
    "glm": ("GlmForCausalLM", {}),
    "glm-edge": (
        "GlmForCausalLM",
        {"tie_word_embeddings": True, "attention_bias": False, "partial_rotary_factor": 1.0},
    ),
    "glm linear": ("GlmForCausalLM", {"rope_scaling": {"rope_type": "linear", "factor": 3.0}}),
    "glm4": ("Glm4ForCausalLM", {}),
    "glm4 wide heads": ("Glm4ForCausalLM", {"head_dim": 32, "attention_bias": False}),
    "glm4 yarn": ("Glm4ForCausalLM", {"rope_scaling": YARN}),
    "glm4 yarn factor": ("Glm4ForCausalLM", {"rope_scaling": YARN | {"attention_factor": 1.5}}),
    "llama": ("LlamaForCausalLM", {"tie_word_embeddings": True}),
    "llama biases": ("LlamaForCausalLM", {"attention_bias": True, "mlp_bias": True}),
    "llama3": ("LlamaForCausalLM", {"rope_scaling": LLAMA3, "head_dim": 32}),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Chunks that end inside heads, as they may in a large model."""
    monkeypatch.setattr(stream, "CHUNK_WEIGHTS", 64 * 27)


def saved(folder, case, **changes):
    class_name, settings = CASES[case]
    model = reference.random_model(class_name, **json.loads(json.dumps(settings)) | changes)
    model.save_pretrained(folder, max_shard_size="200KB")
    return model


def error(folder, expected, ids):
    path = convert(folder, folder / "model.gguf", force=True).files[0].path
    found = judges.error(judges.logits(path, ids), expected)
    print(f"error {found:.1e}")
    return found


def as_transformers_4_wrote_it(config_file):
    rope = json.loads(config_file.read_text())["rope_parameters"]
    outer = {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    rope["type"] = rope.pop("rope_type")
    scaling = None if rope["type"] == "default" else rope
    edit_json(config_file, "rope_parameters", rope_scaling=scaling, **outer)


@pytest.mark.parametrize("case", CASES)
def test_each_family_with_configs_of_both_versions(tmp_path, case):
    ids = reference.tokens()
    expected = reference.logits(saved(tmp_path, case), ids)
    tiny_vocab.write(tmp_path)
    assert (tmp_path / "model.safetensors.index.json").exists()
    assert error(tmp_path, expected, ids) < 1e-4
    as_transformers_4_wrote_it(tmp_path / "config.json")
    assert error(tmp_path, expected, ids) < 1e-4
    assert judges.stop_set(tmp_path / "model.gguf") == tiny_vocab.STOPS


@pytest.mark.parametrize("case", ["glm", "glm4", "llama"])
def test_absent_keys_mean_what_they_mean_to_transformers(tmp_path, case):
    saved(tmp_path, case)
    absent = ("rope_parameters", "partial_rotary_factor", "rms_norm_eps", "attention_bias")
    edit_json(tiny_vocab.write(tmp_path) / "config.json", *absent, "hidden_act", "architectures")
    ids = reference.tokens()
    assert error(tmp_path, reference.logits_of_saved(tmp_path, ids), ids) < 1e-4


@pytest.mark.parametrize("wrong", [{"rope_theta": 10000}, {"rms_norm_eps": 1e-5}])
def test_the_comparison_notices_a_wrong_value(tmp_path, wrong):
    ids = reference.tokens()
    expected = reference.logits(saved(tmp_path, "glm"), ids)
    as_transformers_4_wrote_it(tiny_vocab.write(tmp_path) / "config.json")
    edit_json(tmp_path / "config.json", **wrong)
    assert error(tmp_path, expected, ids) > 1e-2


@pytest.mark.parametrize("dropped", [None, "lm_head.weight", "model.embed_tokens.weight"])
def test_tied_embeddings_under_either_name_or_both(tmp_path, dropped):
    model, ids = reference.random_model("GlmForCausalLM", tie_word_embeddings=True), [1, 2, 3]
    model.config.save_pretrained(tiny_vocab.write(tmp_path))
    tensors = {name: t.numpy() for name, t in model.state_dict().items() if name != dropped}
    write_safetensors(tmp_path / "model.safetensors", tensors)
    assert error(tmp_path, reference.logits(model, ids), ids) < 1e-4


def save_in_original_layout(model, folder, base_config):
    tensors = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    tensors = synthetic.in_original_layout(tensors)
    tensors["transformer.rotary_pos_emb.inv_freq"] = model.model.rotary_emb.inv_freq.numpy()
    write_safetensors(folder / "model.safetensors", tensors)
    sizes = reference.SIZES | {"vocab_size": model.config.vocab_size}
    write_json(folder / "config.json", base_config | synthetic.original_config(sizes))


def test_the_original_layout(tmp_path):
    model, ids = reference.random_model("GlmForCausalLM"), reference.tokens()
    save_in_original_layout(model, tiny_vocab.write(tmp_path, ranks=True), {})
    assert error(tmp_path, reference.logits(model, ids), ids) < 1e-4
    assert judges.stop_set(tmp_path / "model.gguf") == tiny_vocab.STOPS


@pytest.mark.parametrize("case", ["original", "glm", "glm4"])
def test_with_the_real_tokenizers(tmp_path, monkeypatch, case):
    monkeypatch.setattr(stream, "CHUNK_WEIGHTS", 1 << 20)
    if case == "original":
        model = reference.random_model("GlmForCausalLM", vocab_size=151552)
        config = real.document("glm-4-9b-chat/config.json")
        save_in_original_layout(model, real.glm4_ranks(tmp_path), config)
    else:
        real.copy(real.glm4_json(tmp_path), "GLM-4-9B-0414/chat_template.jinja")
        model = saved(tmp_path, case, vocab_size=151552, eos_token_id=151329)
    ids = reference.tokens(151552)
    assert error(tmp_path, reference.logits(model, ids), ids) < 1e-4
    assert judges.stop_set(tmp_path / "model.gguf") == real.GLM4_STOPS
