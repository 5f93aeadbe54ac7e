"""transformers is the oracle, and unmodified llama.cpp runs what we wrote."""

import json

import pytest

from glmtool.chat import Chat, Sampling
from glmtool.convert import convert
from glmtool.convert.read.families import FAMILIES
from tests.support import judges, real, reference, tiny_vocab
from tests.support.cases import covering
from tests.support.families import CASES
from tests.support.files import edit_json, write_json, write_safetensors
from tests.support.reference import error, saved


def as_transformers_4_wrote_it(config_file):
    config = json.loads(config_file.read_text())
    text = config.get("text_config", config)
    rope = text.pop("rope_parameters", None) or {"rope_type": "default"}
    rope = rope.get("full_attention", rope)
    text |= {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    rope["type"] = rope.pop("rope_type")
    text["rope_scaling"] = None if rope == {"type": "default"} else rope
    if config["model_type"] == "glm4v":  # its first release has no text_config
        config = config.pop("text_config") | config
    write_json(config_file, config)


def test_every_family_has_a_case():
    checked = {class_name for class_name, _ in CASES.values()} | {"ChatGLMModel"}
    assert {family.classes[0] for family in FAMILIES} == checked - {
        "Glm46VForConditionalGeneration"
    }


@pytest.mark.parametrize("case", CASES)
def test_each_family_with_configs_of_both_versions(tmp_path, case, small_chunks, reporter):
    model = saved(tmp_path, case)
    assert error(tmp_path, model, reporter=reporter) < 1e-4
    as_transformers_4_wrote_it(tmp_path / "config.json")
    assert error(tmp_path, model) < 1e-4
    assert judges.stop_set(tmp_path / "model.gguf") == tiny_vocab.STOPS
    has_vision = hasattr(model.config, "vision_config")
    assert any("This model also sees" in notice for notice in reporter.notices) == has_vision


@pytest.mark.parametrize(
    ("case", "outtype"),
    covering(["4.1v", "4.5", "4.7-flash", "5.2", "5.3-flash", "olmo3"], ["bf16", "q8_0"]),
)
def test_narrower_types_run_in_chat_and_stay_close(tmp_path, case, outtype):
    assert error(tmp_path, saved(tmp_path, case), outtype=outtype) < 0.2
    greedy = {"sampling": Sampling(temperature=0), "max_tokens": 4}
    messages = [{"role": "user", "content": "Hello there"}]
    with Chat(tmp_path / "model.gguf", gpu_layers=0) as chat:
        first = chat.reply(messages, **greedy)
        chat.reply([{"role": "user", "content": "Hello world"}], **greedy)
        assert chat.reply(messages, **greedy).content == first.content


@pytest.mark.parametrize(
    "case", ["glm", "glm4", "4.5", "4.7-flash", "5", "llama", "qwen3", "olmo3"]
)
def test_absent_keys_mean_what_they_mean_to_transformers(tmp_path, case):
    saved(tmp_path, case)
    absent = ["rope_parameters", "partial_rotary_factor", "rms_norm_eps", "hidden_act"]
    absent += ["routed_scaling_factor", "norm_topk_prob", "num_experts_per_tok", "n_group"]
    absent += ["layer_types", "mlp_layer_types", "indexer_types", "architectures"]
    edit_json(tmp_path / "config.json", *absent)
    assert error(tmp_path, reference.loaded(tmp_path)) < 1e-4


@pytest.mark.parametrize("wrong", [{"rope_theta": 10000}, {"rms_norm_eps": 1e-5}])
def test_the_comparison_notices_a_wrong_value(tmp_path, wrong):
    model = saved(tmp_path, "glm")
    as_transformers_4_wrote_it(tmp_path / "config.json")
    edit_json(tmp_path / "config.json", **wrong)
    assert error(tmp_path, model) > 1e-2


@pytest.mark.parametrize("dropped", [None, "lm_head.weight", "model.embed_tokens.weight"])
def test_tied_embeddings_under_either_name_or_both(tmp_path, dropped):
    model = reference.random_model("glm-edge")
    model.config.save_pretrained(tiny_vocab.write(tmp_path))
    tensors = {name: t.numpy() for name, t in model.state_dict().items() if name != dropped}
    write_safetensors(tmp_path / "model.safetensors", tensors)
    assert error(tmp_path, model) < 1e-4


def test_the_original_layout(tmp_path, small_chunks):
    model = reference.random_model("glm")
    reference.save_in_original_layout(model, tiny_vocab.write(tmp_path, ranks=True), {})
    assert error(tmp_path, model) < 1e-4
    assert judges.stop_set(tmp_path / "model.gguf") == tiny_vocab.STOPS


def assert_logits_and_stops(folder, model, stops):
    ids = reference.tokens(model.config.vocab_size)
    path = convert(folder, folder / "model.gguf", outtype="f32").files[0].path
    logits, found = judges.logits_and_stop_set(path, ids)
    assert judges.error(logits, reference.logits(model, ids)) < 1e-4
    assert found == stops


@pytest.mark.exhaustive
@pytest.mark.parametrize("template", ["glm-4-9b-chat", "codegeex4-all-9b"])
def test_the_original_layout_with_its_real_files(tmp_path, template):
    model = reference.random_model("glm", vocab_size=151552)
    real.copy(real.glm4_ranks(tmp_path), f"{template}/chat_template.jinja")
    reference.save_in_original_layout(model, tmp_path, real.document("glm-4-9b-chat/config.json"))
    assert_logits_and_stops(tmp_path, model, real.GLM4_STOPS)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("case", "files", "rows", "stops"),
    [
        ("glm", "GLM-4-9B-0414", 151552, real.GLM4_STOPS),
        ("glm4", "GLM-4-9B-0414", 151552, real.GLM4_STOPS),
        ("4.5", "GLM-4.5", 151552, real.GLM4_STOPS),
        ("5", "GLM-5", 154880, {154820, 154827, 154829}),
    ],
)
def test_with_the_real_tokenizers(tmp_path, case, files, rows, stops):
    real.copy(tmp_path, f"{files}/tokenizer.json", f"{files}/chat_template.jinja")
    model = reference.random_model(case, vocab_size=rows, eos_token_id=min(stops))
    model.save_pretrained(tmp_path)
    assert_logits_and_stops(tmp_path, model, stops)


@pytest.mark.parametrize("case", ["4.5", "5.3-flash"])
def test_routers_and_mixers_are_never_rounded(tmp_path, case):
    saved(tmp_path, case)
    tensors = convert(tmp_path, outtype="q8_0", dry_run=True).files[0].tensors
    kept = [t for t in tensors if any(word in t.name for word in ("gate_inp", "hc_", "conv1d"))]
    assert {tensor.type for tensor in kept} == {"F32"}
