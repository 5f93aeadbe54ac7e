"""Small random checkpoints that transformers saves, and the logits that it computes for them."""

from copy import deepcopy

import numpy as np
import torch
import transformers

from glmtool.convert import convert

from . import judges, synthetic, tiny_vocab
from .families import CASES
from .files import edit_json, write_json, write_safetensors

POSITIONS = 96
SIZES = {
    "vocab_size": tiny_vocab.ROWS,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "rms_norm_eps": 3e-3,  # unusual, as is the rope base, so that a default cannot pass
    "rope_theta": 777.0,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": tiny_vocab.IDS["<|endoftext|>"],
}
_VISION = {
    "depth": 2,
    "hidden_size": 32,
    "num_heads": 2,
    "intermediate_size": 96,
    "out_hidden_size": 64,
    "projection_intermediate_size": 128,
    "image_size": 56,
    "rms_norm_eps": 1e-3,
    "swiglu_limit": 1.5,
}
_SIGLIP = {"num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 14}

transformers.logging.disable_progress_bar()
torch.set_num_threads(1)  # more would only wait for the cores that the other test workers hold


def random_model(case, **changes):
    class_name, settings = CASES[case]
    model_class, settings = getattr(transformers, class_name), deepcopy(SIZES | settings | changes)
    if class_name.endswith("ConditionalGeneration"):
        vision = _VISION | (_SIGLIP if case == "smolvlm" else {})
        settings = {"text_config": settings, "vision_config": vision}
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**settings)).eval()
    for name, tensor in model.state_dict().items():  # the routers' biases are not parameters
        tensor.normal_(1 if "norm" in name and "bias" not in name else 0, 0.15)
    return model


def saved(folder, case, **changes):
    model = random_model(case, **changes)
    model.save_pretrained(folder, max_shard_size="200KB")
    tiny_vocab.write(folder)
    return model


def converted_logits(folder, ids=None, **options):
    path = convert(folder, folder / "model.gguf", force=True, **{"outtype": "f32"} | options)
    return judges.logits(path.files[0].path, ids or tokens())


def error(folder, model, ids=None, **options):
    """How far our conversion of the folder is from the model, in unmodified llama.cpp."""
    found = judges.error(converted_logits(folder, ids, **options), logits(model, ids or tokens()))
    print(f"error {found:.1e}")
    return found


def tokens(vocab_size=tiny_vocab.ROWS):
    return np.random.default_rng(1).integers(0, vocab_size, POSITIONS).tolist()


def logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].float().numpy()


def loaded(folder):
    """From the files, so that transformers also decides what their config means."""
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def save_in_original_layout(model, folder, base_config):
    """A GlmForCausalLM as ChatGLMModel. `base_config` supplies the keys that are not sizes."""
    tensors = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    tensors = synthetic.in_original_layout(tensors)
    tensors["transformer.rotary_pos_emb.inv_freq"] = model.model.rotary_emb.inv_freq.numpy()
    write_safetensors(folder / "model.safetensors", tensors)
    sizes = SIZES | {"vocab_size": model.config.vocab_size}
    write_json(folder / "config.json", base_config | synthetic.original_config(sizes))


def with_adapter(folder, case="llama biases", rows=None, safe=True, base=None, **settings):
    """Saves a base in base/ and a random adapter on it in adapter/. Returns PEFT's model."""
    import peft

    usual = {"r": 4, "lora_alpha": 6, "target_modules": ["q_proj", "v_proj", "down_proj"]}
    original = saved(folder / "base", case, **base or {})
    sees = hasattr(original.config, "vision_config")
    base = original if sees else loaded(folder / "base")
    if rows:
        base.resize_token_embeddings(rows, mean_resizing=False)
    model = peft.get_peft_model(base, peft.LoraConfig(**usual | settings)).eval()
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) * 0.1
    model.save_pretrained(folder / "adapter", safe_serialization=safe)
    # Random factors, unlike trained ones, do not show how stacked experts are laid out.
    edit_json(folder / "adapter" / "adapter_config.json", lora_B_layout="rank_major")
    return model


def tinker_adapter(folder, experts=8, width=32, rank=3):
    """Save an adapter as Tinker does: each expert's outer factor is shared. Returns its tensors."""
    shapes = {"unembed_tokens": [(rank, 64), (tiny_vocab.ROWS, rank)]}
    for layer in (1, 2):
        inward = [(1, rank, 64), (experts, width, rank)]
        parts = {"w1": inward, "w3": inward, "w2": [(experts, rank, width), (1, 64, rank)]}
        shapes |= {f"layers.{layer}.mlp.experts.{part}": pair for part, pair in parts.items()}
    tensors = {
        f"base_model.model.model.{module}.lora_{letter}.weight": torch.randn(shape) * 0.1
        for module, pair in shapes.items()
        for letter, shape in zip("AB", pair, strict=True)
    }
    write_json(folder / "adapter_config.json", {"peft_type": "LORA", "r": rank, "lora_alpha": 6})
    write_safetensors(
        folder / "adapter_model.safetensors", {n: t.numpy() for n, t in tensors.items()}
    )
    return tensors
