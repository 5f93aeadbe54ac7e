"""The twin is PEFT's own merge."""

import shutil

import peft
import pytest
import torch

from glmtool.convert import cached_conversion, convert
from glmtool.report import GlmtoolError
from tests.support import judges, reference, tiny_vocab
from tests.support.files import edit_json

pytestmark = [pytest.mark.usefixtures("small_chunks"), pytest.mark.filterwarnings("ignore")]
USUAL = {"r": 4, "lora_alpha": 6, "target_modules": ["q_proj", "v_proj", "down_proj"]}


@pytest.fixture
def train(tmp_path):
    """Saves a base in base/ and a random adapter on it in adapter/. Returns PEFT's model."""

    def make(case="llama biases", rows=None, safe=True, **settings):
        reference.saved(tmp_path / "base", case)
        base = reference.loaded(tmp_path / "base")
        if rows:
            base.resize_token_embeddings(rows, mean_resizing=False)
        model = peft.get_peft_model(base, peft.LoraConfig(**USUAL | settings)).eval()
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data += torch.randn_like(parameter) * 0.1
        model.save_pretrained(tmp_path / "adapter", safe_serialization=safe)
        return model

    return make


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"safe": False},
        {"use_rslora": True},
        {"use_dora": True},
        {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"layers.1.*.q_proj": 20, "proj": 99}},
        {"rank_pattern": {"q_proj": 9}, "use_rslora": True},
        {"modules_to_save": ["lm_head", "embed_tokens", "input_layernorm"]},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"bias": "all"},
        {"rows": 352, "modules_to_save": ["lm_head", "embed_tokens"]},
        {"rows": 352},
        {"case": "glm4", "target_modules": "all-linear"},
        {"case": "5", "target_modules": ["q_a_proj", "kv_b_proj", "wk"]},
        {"case": "4.5", "target_modules": "all-linear"},
        {"case": "4.7-flash", "target_modules": ["gate_proj", "up_proj"], "use_rslora": True},
        {"case": "4.5", "target_modules": [], "target_parameters": ["mlp.experts.down_proj"]},
        {"case": "llama", "modules_to_save": ["lm_head"]},
        {"case": "llama", "modules_to_save": ["embed_tokens"]},
        {"case": "llama", "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
        {"case": "llama", "rows": 352},
    ],
    ids=str,
)
def test_a_merged_adapter(train, tmp_path, settings):
    merged = train(**settings).merge_and_unload()
    assert reference.error(tmp_path / "adapter", merged) < 1e-4
    base = reference.converted_logits(tmp_path / "base")
    assert judges.error(base, reference.logits(merged, reference.tokens())[:, :320]) > 0.01


@pytest.mark.parametrize("end", ["embed_tokens", "lm_head"])
def test_lora_on_one_end_of_a_tied_pair_computes_what_was_trained(train, tmp_path, end):
    trained = train("llama", target_modules=[end])
    assert reference.error(tmp_path / "adapter", trained) < 1e-4


def test_square_expert_factors_from_an_older_peft_are_not_guessed_at(train, tmp_path):
    train("4.5", target_modules="all-linear")
    edit_json(tmp_path / "adapter" / "adapter_config.json", peft_version="0.18.1")
    with pytest.raises(GlmtoolError, match="from an older PEFT"):
        convert(tmp_path / "adapter")


def test_a_base_that_has_moved(train, tmp_path):
    merged = train().merge_and_unload()
    (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(GlmtoolError, match=r"base of .*adapter cannot be opened.*--base"):
        convert(tmp_path / "adapter")
    assert reference.error(tmp_path / "adapter", merged, base="moved") < 1e-4


def test_the_adapters_own_files_come_first_and_the_bases_type_stays(train, tmp_path):
    train()
    reference.loaded(tmp_path / "base").bfloat16().save_pretrained(tmp_path / "base")
    tiny_vocab.write(tmp_path / "adapter", template="{{ messages[0].content }}")
    edit_json(tmp_path / "adapter" / "tokenizer_config.json", eos_token="<|system|>")
    (file,) = convert(tmp_path / "adapter").files
    stored = judges.metadata(file.path)
    assert (file.type, stored["general.name"]) == ("BF16", "adapter")
    assert stored["tokenizer.chat_template"] == "{{ messages[0].content }}"
    assert stored["tokenizer.ggml.eos_token_id"] == tiny_vocab.IDS["<|system|>"]


def test_a_chosen_tokenizers_template_comes_before_the_bases(train, tmp_path):
    train()
    tiny_vocab.write(tmp_path / "mine", template="mine")
    path = convert(tmp_path / "adapter", tokenizer="mine").files[0].path
    assert judges.metadata(path)["tokenizer.chat_template"] == "mine"


def test_a_quantised_base_has_its_own_remedy(train, tmp_path, glmtool):
    train()
    edit_json(tmp_path / "base" / "config.json", quantization_config={"load_in_4bit": True})
    message = glmtool("chat", "adapter", "-p", "Hi").stderr
    assert "16-bit model with --base. That is an option of `glmtool convert`." in message


def test_chats_cache_follows_the_base_too(train, tmp_path):
    train()
    first = cached_conversion(tmp_path / "adapter")
    edit_json(tmp_path / "base" / "config.json", rms_norm_eps=0.5)
    assert cached_conversion(tmp_path / "adapter") != first


@pytest.mark.parametrize(
    "change",
    [
        {"peft_type": "IA3"},
        {"init_lora_weights": "pissa"},
        {"layer_replication": [[0, 2], [1, 3]]},
    ],
)
def test_other_kinds_are_refused(train, tmp_path, change):
    train()
    edit_json(tmp_path / "adapter" / "adapter_config.json", **change)
    with pytest.raises(GlmtoolError, match=f"^{next(iter(change))} in .*merge_and_unload"):
        convert(tmp_path / "adapter")


@pytest.mark.parametrize(
    ("change", "cause"), [({"num_hidden_layers": 2}, "does not have"), ({"head_dim": 8}, "not fit")]
)
def test_the_wrong_base(train, tmp_path, change, cause):
    train()
    reference.saved(tmp_path / "other", "llama biases", **change)
    with pytest.raises(GlmtoolError, match=f"{cause}.*--base"):
        convert(tmp_path / "adapter", base="other")


def test_an_adapter_beside_whole_weights_is_not_guessed_at(train, tmp_path):
    merged = train().merge_and_unload()
    shutil.copytree(tmp_path / "base", tmp_path / "adapter", dirs_exist_ok=True)
    with pytest.raises(GlmtoolError, match="may already include it"):
        convert(tmp_path / "adapter")
    assert reference.error(tmp_path / "adapter", merged, base="adapter") < 1e-4
