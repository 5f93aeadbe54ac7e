"""Checkpoints with an MTP layer, and that layer in torch, since transformers leaves it out."""

import json

import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import rms_norm

from glmtool.convert import convert

from . import reference, tiny_vocab
from .files import edit_json, write_json

FAMILIES = ["4.5", "4.7-flash", "5", "5.3-flash"]


def declare(folder, count):
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config)["num_nextn_predict_layers"] = count
    write_json(folder / "config.json", config)


def add_mtp_shard(folder, model, own_ends=True, without=None):
    """A copy of the last layer, with what an MTP layer adds, in a file of its own."""
    index = folder / "model.safetensors.index.json"
    weight_map = json.loads(index.read_text())["weight_map"]
    depth = model.config.get_text_config().num_hidden_layers
    last = [name for name in weight_map if f"layers.{depth - 1}." in name and ".hc_" not in name]
    old, new = (f"{last[0].partition('layers.')[0]}layers.{n}." for n in (depth - 1, depth))
    tensors = {n.replace(old, new): load_file(folder / weight_map[n])[n] for n in last}
    shapes = {"eh_proj": (64, 128), "enorm": (64,), "hnorm": (64,), "shared_head.norm": (64,)}
    shapes |= {"embed_tokens": (320, 64), "shared_head.head": (320, 64)} if own_ends else {}
    tensors |= {f"{new}{n}.weight": torch.rand(s) for n, s in shapes.items() if n != without}
    save_file(tensors, folder / "mtp.safetensors")
    edit_json(index, weight_map=weight_map | dict.fromkeys(tensors, "mtp.safetensors"))
    return depth


def with_a_good_layer(folder, case):
    """A model whose next token depends mostly on its last, so that its MTP layer is often right.

    Returns its F32 GGUF, and a function from ids to the layer's logits at each position.
    """
    # With few heads, the indexer's scores tie, and the order of the cache's cells decides.
    indexer = {"index_n_heads": 32} if case.startswith("5") else {}
    model = reference.random_model(case, max_position_embeddings=4096, **indexer)
    model.get_input_embeddings().weight.data *= 100
    model.save_pretrained(folder, max_shard_size="200KB")
    depth, text = (
        add_mtp_shard(tiny_vocab.write(folder), model, own_ends=False),
        model.get_decoder(),
    )
    declare(folder, 1)
    own = {
        "eh_proj": torch.cat([15 * torch.eye(64), 0.2 * torch.randn(64, 64)], dim=1),
        "enorm": 1 + 0.05 * torch.randn(64),
        "hnorm": 1 + 0.3 * torch.randn(64),
        "shared_head.norm": text.norm.weight.data + 0.05 * torch.randn(64),
    }
    tensors = load_file(folder / "mtp.safetensors")
    for name in list(tensors):
        part = name.partition(f"layers.{depth}.")[2].removesuffix(".weight")
        tensors[name] = own.get(part, tensors[name]).clone()
    save_file(tensors, folder / "mtp.safetensors")

    def norm(values, name):
        return rms_norm(values, (64,), own[name], text.config.rms_norm_eps)

    @torch.no_grad()
    def logits(ids):
        layer, ids, seen = text.layers[-1], torch.tensor([ids]), {}
        record = lambda _, given, keywords: seen.update(keywords)  # noqa: E731
        with layer.self_attn.register_forward_pre_hook(record, with_kwargs=True):
            hidden = text(ids, use_cache=False).last_hidden_state
        before = torch.cat([torch.zeros(1, 1, 64), hidden[:, :-1]], dim=1)
        joined = torch.cat([norm(text.embed_tokens(ids), "enorm"), norm(before, "hnorm")], dim=-1)
        state = joined @ own["eh_proj"].T
        state += layer.self_attn(**seen | {"hidden_states": layer.input_layernorm(state)})[0]
        state += layer.mlp(layer.post_attention_layernorm(state))
        return model.lm_head(norm(state, "shared_head.norm"))[0].numpy()

    return convert(folder, folder / "model.gguf", outtype="f32").files[0].path, logits
