"""The twin is PEFT's own merge."""

import dataclasses
import json
import shutil

import numpy as np
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

from glmtool.convert import cached_conversion, convert
from glmtool.convert.read.checkpoint.lora_config import MERGE_WITH_PEFT, read_adapter_config
from glmtool.report import (
    InputError,
    NeedsOptionError,
    UnsupportedError,
)
from glmtool.storage.source import Folder
from tests.support import judges, reference, tiny_vocab
from tests.support.cases import sampled
from tests.support.files import edit_json, write_json

pytestmark = [pytest.mark.usefixtures("small_chunks"), pytest.mark.filterwarnings("ignore")]
RANK, EXPERT_WIDTH = 3, 96  # with this width, no expert's matrix is square
GROUPED, UNSLOTH = "grouped_by_expert", {"auto_mapping": {"unsloth_fixed": True}}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"safe": False},
        {"use_rslora": True},
        {"use_dora": True},
        {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"layers.1.*.q_proj": 20, "proj": 99}},
        pytest.param(
            {"rank_pattern": {"q_proj": 9}, "use_rslora": True}, marks=pytest.mark.exhaustive
        ),
        {"modules_to_save": ["lm_head", "embed_tokens", "input_layernorm"]},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"bias": "all"},
        {"init_lora_weights": "mica", "lora_dropout": 0.3},
        pytest.param({"init_lora_weights": "nora"}, marks=pytest.mark.exhaustive),
        pytest.param(
            {"rows": 352, "modules_to_save": ["lm_head", "embed_tokens"]},
            marks=pytest.mark.exhaustive,
        ),
        {"rows": 352},
        pytest.param(
            {"case": "glm4", "target_modules": "all-linear"}, marks=pytest.mark.exhaustive
        ),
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
    with pytest.raises(UnsupportedError, match="lora_A"):
        convert(tmp_path / "adapter")


def rewrite_expert_factors(folder, change):
    """`change` takes a layer's A and B, and returns them as another writer would save them."""
    tensors = load_file(file := folder / "adapter_model.safetensors")
    for name in [name for name in tensors if ".experts." in name and ".lora_A." in name]:
        pair = (name, name.replace("lora_A", "lora_B"))
        changed = change(*(tensors[n].clone() for n in pair))
        tensors |= {n: tensor.contiguous() for n, tensor in zip(pair, changed, strict=True)}
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, file)


def weights(path):
    return np.concatenate([tensor.data.ravel() for tensor in judges.tensors(path).values()])


def grouped(a, b, rank=RANK):
    return a, b.unflatten(1, (rank, -1)).mT.flatten(1)


def only_down_grouped(a, b):
    return grouped(a, b) if a.shape[1] == EXPERT_WIDTH else (a, b)


def transposed(a, b):
    """The same update as PEFT before 0.19.1 saves it: B times A is then inputs by outputs."""
    by_expert = b.unflatten(1, (RANK, -1)).permute(2, 1, 0).flatten(0, 1)
    return by_expert, a.unflatten(0, (-1, RANK)).permute(2, 1, 0).flatten(1)


def detail(**layouts):
    parameters = {name: {"lora_B_layout": layout} for name, layout in layouts.items()}
    return {"unsloth_fused_expert_lora": {"lora_A_layout": GROUPED, "parameters": parameters}}


@pytest.fixture
def train_experts(train):
    def make(case="4.7-flash", width=EXPERT_WIDTH, rank=RANK):
        targets = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
        base = {"moe_intermediate_size": width}
        return train(case, base=base, r=rank, target_modules=[], target_parameters=targets)

    return make


@pytest.mark.parametrize("case", sampled(["4.5", "4.7-flash"], lambda case: case == "4.7-flash"))
def test_expert_factors_are_read_as_their_writer_laid_them_out(train_experts, tmp_path, case):
    merged = train_experts(case).merge_and_unload()
    assert reference.error(tmp_path / "adapter", merged) < 1e-4
    expected = weights(tmp_path / "adapter" / "model.gguf")
    stamped = {"auto_mapping": {"unsloth_fixed": True, "lora_B_layout": "rank_major"}}
    writers = [
        (grouped, {"lora_B_layout": GROUPED}),
        (grouped, UNSLOTH),
        (grouped, {"unsloth_fixed": True}),
        (only_down_grouped, UNSLOTH | detail(down_proj=GROUPED, gate_up_proj="rank_major")),
        (lambda *pair: pair, UNSLOTH | {"lora_B_layout": "rank_major"}),
        (lambda *pair: pair, stamped),
        (transposed, {"peft_version": "0.18.1", "lora_B_layout": "rank_major"}),
        (lambda *pair: grouped(*transposed(*pair)), UNSLOTH | {"peft_version": "0.18.1"}),
    ]
    for number, (change, settings) in enumerate(writers):
        folder = shutil.copytree(tmp_path / "adapter", tmp_path / str(number))
        rewrite_expert_factors(folder, change)
        edit_json(folder / "adapter_config.json", **{"lora_B_layout": None} | settings)
        found = weights(convert(folder, outtype="f32").files[0].path)
        assert np.allclose(found, expected, atol=1e-6), settings


def test_an_unknown_or_ambiguous_expert_layout_is_refused(train_experts, tmp_path):
    train_experts("5")
    file = tmp_path / "adapter" / "adapter_config.json"
    edit_json(file, "lora_B_layout")
    original = json.loads(file.read_text())
    for settings, error, named in [
        ({"lora_B_layout": "diagonal"}, UnsupportedError, "'diagonal'"),
        ({"lora_B_layout": [GROUPED]}, UnsupportedError, "lora_B_layout"),
        (detail(down_proj="mixed", gate_up_proj=GROUPED), UnsupportedError, "down_proj.*'mixed'"),
        ({"unsloth_fused_expert_lora": {"lora_A_layout": "a"}}, UnsupportedError, "lora_A_layout"),
        ({"lora_B_layout": GROUPED} | detail(down_proj="rank_major"), InputError, "down_proj"),
        (UNSLOTH, NeedsOptionError, "lora_B_layout"),
    ]:
        write_json(file, original | settings)
        with pytest.raises(error, match=named):
            convert(tmp_path / "adapter")


def test_an_unstated_layout_that_the_factors_do_not_show_is_refused(train_experts, tmp_path):
    train_experts()
    edit_json(tmp_path / "adapter" / "adapter_config.json", "lora_B_layout")
    with pytest.raises(NeedsOptionError, match="lora_B_layout"):
        convert(tmp_path / "adapter")


def test_an_unstated_layout_is_detected_in_trained_factors(train_experts, tmp_path):
    model = train_experts(rank=12)
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    for name, factor in trained.items():
        if ".lora_B." in name:
            factor.data.zero_()  # as training begins
    optimizer = torch.optim.AdamW(trained.values(), lr=1e-3)
    tokens = torch.randint(300, (4, 32), generator=torch.Generator().manual_seed(0))
    for _ in range(8):
        optimizer.zero_grad()
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
    model.save_pretrained(folder := tmp_path / "adapter")
    assert reference.error(folder, model.merge_and_unload()) < 1e-4
    expected = weights(folder / "model.gguf")

    edit_json(folder / "adapter_config.json", **UNSLOTH)  # which suggests the other order
    with pytest.raises(NeedsOptionError, match="lora_B_layout"):
        convert(folder)
    edit_json(folder / "adapter_config.json", "auto_mapping")
    rewrite_expert_factors(folder, lambda a, b: grouped(a, b, 12))
    assert np.allclose(weights(convert(folder, outtype="f32").files[0].path), expected, atol=1e-6)


def test_square_expert_factors_from_unsloth_on_peft_0_19_1(train_experts, tmp_path):
    merged = train_experts(width=32).merge_and_unload()
    assert merged.config.hidden_size == 2 * 32
    rewrite_expert_factors(tmp_path / "adapter", grouped)
    file = tmp_path / "adapter" / "adapter_config.json"
    edit_json(file, "lora_B_layout", peft_version="0.19.1", **UNSLOTH)
    assert reference.error(tmp_path / "adapter", merged) < 1e-4


@pytest.mark.parametrize("variant", ["velora_config", "monteclora_config"])
def test_a_variant_that_changes_only_the_training(train, tmp_path, variant):
    settings = peft.VeloraConfig() if variant == "velora_config" else peft.MontecloraConfig()
    trained = train(**{variant: settings})
    assert reference.error(tmp_path / "adapter", trained) < 1e-4


def test_every_field_of_pefts_config_has_a_verdict(tmp_path):
    """A field that a later PEFT adds fails here, until it is put in one of the lists."""
    refused = set()
    for field in dataclasses.fields(peft.LoraConfig):
        peft.LoraConfig().save_pretrained(tmp_path)
        read_adapter_config(Folder(tmp_path))
        edit_json(tmp_path / "adapter_config.json", **{field.name: "changed"})
        try:
            read_adapter_config(Folder(tmp_path))
        except UnsupportedError as error:
            assert field.name in error.cause and error.remedy == MERGE_WITH_PEFT
            refused.add(field.name)
    assert refused == {
        *("peft_type", "init_lora_weights", "fan_in_fan_out", "layer_replication", "lora_bias"),
        *("trainable_token_indices", "alora_invocation_tokens", "use_qalora", "use_bdlora"),
        *("arrow_config", "kasa_config"),
    }


def test_an_adapter_from_another_tool(tmp_path):
    write_json(tmp_path / "adapter_config.json", {"lora_parameters": {"rank": 8}})
    with pytest.raises(UnsupportedError, match="peft_type"):
        convert(tmp_path)


def test_keys_that_peft_does_not_have(train, tmp_path):
    merged = train().merge_and_unload()
    file = tmp_path / "adapter" / "adapter_config.json"
    off = {"use_new": False, "new_config": None, "new_pattern": {}}
    edit_json(file, rank_dropout=0.1, unsloth_version="2026.1", **off)
    assert reference.error(tmp_path / "adapter", merged) < 1e-4
    for key, nearest in [("output_gain", ""), ("use_rs_lora", "use_rslora")]:
        edit_json(file, **{key: 2})
        with pytest.raises(UnsupportedError, match=f"'{key}'.*{nearest}"):
            convert(tmp_path / "adapter")
        edit_json(file, key)


def test_a_base_that_has_moved(train, tmp_path):
    merged = train().merge_and_unload()
    (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(NeedsOptionError, match="--base"):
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
    assert "--base" in message and "`glmtool convert`" in message


def test_chats_cache_follows_the_base_too(train, tmp_path):
    train()
    first = cached_conversion(tmp_path / "adapter")
    edit_json(tmp_path / "base" / "config.json", rms_norm_eps=0.5)
    assert cached_conversion(tmp_path / "adapter") != first


@pytest.mark.parametrize(
    "change",
    [
        {"peft_type": "IA3"},
        {"init_lora_weights": "lora_ga"},
        {"init_lora_weights": "pissa"},
        {"layer_replication": [[0, 2], [1, 3]]},
    ],
)
def test_other_kinds_are_refused(train, tmp_path, change):
    train()
    edit_json(tmp_path / "adapter" / "adapter_config.json", **change)
    with pytest.raises(UnsupportedError, match=f"{next(iter(change))}.*merge_and_unload"):
        convert(tmp_path / "adapter")


@pytest.mark.parametrize(
    ("change", "named"), [({"num_hidden_layers": 2}, "layers.2"), ({"head_dim": 8}, "lora_A")]
)
def test_the_wrong_base(train, tmp_path, change, named):
    train()
    reference.saved(tmp_path / "other", "llama biases", **change)
    with pytest.raises(NeedsOptionError, match=f"{named}.*--base"):
        convert(tmp_path / "adapter", base="other")


def test_an_adapter_beside_whole_weights_is_not_guessed_at(train, tmp_path):
    merged = train().merge_and_unload()
    shutil.copytree(tmp_path / "base", tmp_path / "adapter", dirs_exist_ok=True)
    with pytest.raises(NeedsOptionError, match="adapter_config"):
        convert(tmp_path / "adapter")
    assert reference.error(tmp_path / "adapter", merged, base="adapter") < 1e-4
