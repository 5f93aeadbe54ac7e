"""GLM checkpoints with random weights, made with numpy alone."""

import re

import numpy as np

from . import real, tiny_vocab
from .files import bfloat16, write_json, write_safetensors, write_shards

SMALL = {
    "architectures": ["GlmForCausalLM"],
    "model_type": "glm",
    "vocab_size": tiny_vocab.ROWS,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
}
_ORIGINAL_NAMES = {
    "model.embed_tokens": "transformer.embedding.word_embeddings",
    "model.norm": "transformer.encoder.final_layernorm",
    "lm_head": "transformer.output_layer",
    "model.layers": "transformer.encoder.layers",
    "self_attn.q_proj": "self_attention.query_key_value",
    "self_attn.o_proj": "self_attention.dense",
    "gate_up_proj": "dense_h_to_4h",
    "down_proj": "dense_4h_to_h",
}


def shapes(config):
    width, ffn = config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    norms = ["input_layernorm", "post_attention_layernorm"]
    if config["model_type"] == "glm4":
        norms += ["post_self_attn_layernorm", "post_mlp_layernorm"]
    layer = {f"{norm}.weight": (width,) for norm in norms}
    for letter, rows in (("q", queries), ("k", keys), ("v", keys)):
        layer[f"self_attn.{letter}_proj.weight"] = (rows, width)
        layer[f"self_attn.{letter}_proj.bias"] = (rows,)
    layer["self_attn.o_proj.weight"] = (width, queries)
    layer["mlp.gate_up_proj.weight"] = (2 * ffn, width)
    layer["mlp.down_proj.weight"] = (width, ffn)
    layers = range(config["num_hidden_layers"])
    return {
        "model.embed_tokens.weight": (config["vocab_size"], width),
        **{f"model.layers.{n}.{name}": shape for n in layers for name, shape in layer.items()},
        "model.norm.weight": (width,),
        "lm_head.weight": (config["vocab_size"], width),
    }


def random_tensors(config=SMALL):
    random = np.random.default_rng(0)
    return {
        name: (("norm" in name) + random.normal(0, 0.1, shape)).astype(np.float32)
        for name, shape in shapes(config).items()
    }


def checkpoint(folder, tensors=None, **config_changes):
    config = SMALL | config_changes
    write_json(folder / "config.json", config)
    write_safetensors(folder / "model.safetensors", tensors or random_tensors(config))
    return tiny_vocab.write(folder)


def in_original_layout(tensors, join=np.concatenate):
    """GlmForCausalLM's tensors as ChatGLMModel has them: renamed, with Q, K and V fused."""
    renamed = {}
    for name, tensor in tensors.items():
        if ".q_proj." in name:
            tensor = join([tensors[name.replace("q_proj", f"{part}_proj")] for part in "qkv"])
        if not re.search(r"\.[kv]_proj\.", name):
            for old, new in _ORIGINAL_NAMES.items():
                name = name.replace(old, new)
            renamed[name] = tensor
    return renamed


def original_config(config):
    return {
        "architectures": ["ChatGLMModel"],
        "model_type": "chatglm",
        "add_qkv_bias": True,
        "multi_query_attention": True,
        "padded_vocab_size": config["vocab_size"],
        "hidden_size": config["hidden_size"],
        "ffn_hidden_size": config["intermediate_size"],
        "num_layers": config["num_hidden_layers"],
        "num_attention_heads": config["num_attention_heads"],
        "multi_query_group_num": config["num_key_value_heads"],
        "kv_channels": config["head_dim"],
        "seq_length": config["max_position_embeddings"],
        "layernorm_epsilon": config["rms_norm_eps"],
        "rope_ratio": config["rope_theta"] / 10000,
    }


def glm_4_9b_config(layers):
    return SMALL | {
        "vocab_size": 151552,
        "hidden_size": 4096,
        "intermediate_size": 13696,
        "num_hidden_layers": layers,
        "num_attention_heads": 32,
        "head_dim": 128,
        "torch_dtype": "bfloat16",
    }


def glm_4_9b(folder, layers, *, original_layout):
    """glm-4-9b's widths and tokenizer, in BF16. The original layout has the real index's names."""
    config = glm_4_9b_config(layers)
    sizes = shapes(config)
    if original_layout:
        real.glm4_ranks(folder)
        real.copy(folder, "glm-4-9b-chat/generation_config.json")
        config = real.document("glm-4-9b-chat/config.json")
        config |= {"num_layers": layers, "num_hidden_layers": layers}
        sizes = in_original_layout(sizes, lambda qkv: (sum(s[0] for s in qkv), *qkv[0][1:]))
        sizes["transformer.rotary_pos_emb.inv_freq"] = (32,)
        index = real.document("glm-4-9b-chat/model.safetensors.index.json")["weight_map"]
        weight_map = {name: index[name] for name in sizes}
    else:
        real.glm4_json(folder)
        weight_map = {name: f"model-{n // 20:05}.safetensors" for n, name in enumerate(sizes)}
    write_json(folder / "config.json", config)

    return write_large(folder, sizes, weight_map)


def write_large(folder, sizes, weight_map):
    """Random BF16 weights of these shapes."""
    # Drawing billions of numbers would take minutes. A prime length keeps the rows distinct.
    pool = bfloat16(np.random.default_rng(0).normal(0, 0.02, 16_777_259))

    def make_tensor(name):
        if "norm" in name:
            return bfloat16(np.ones(sizes[name]))
        # numpy's result would otherwise keep a copy of the whole pool alive for each expert.
        return np.resize(pool[: np.prod(sizes[name])], sizes[name])

    write_shards(folder, weight_map, make_tensor)
    return folder
