"""Granite: Llama with four multipliers, dense or with experts."""

from dataclasses import replace

from gguf import Keys

from ....storage.gguf.header import Metadata
from . import llama
from .parts import blocks
from .parts.decoder import Decoder
from .parts.experts import MAX_EXPERTS
from .parts.transforms import exact, part_of_each

_MULTIPLIERS = {
    "attention_multiplier": Keys.Attention.SCALE,
    "embedding_multiplier": Keys.LLM.EMBEDDING_SCALE,
    "residual_multiplier": Keys.LLM.RESIDUAL_SCALE,
    "logits_scaling": Keys.LLM.LOGIT_SCALE,
}


def _keys(model: Decoder) -> Metadata:
    multipliers = {key: model.config.number(name, 1) for name, key in _MULTIPLIERS.items()}
    return model.metadata() | multipliers


def _hybrid_keys(model: Decoder) -> Metadata:
    """Granite 4.0's dense models are saved as the hybrid class, with no Mamba and no experts."""
    config = model.config
    if config.get("num_local_experts", 8):
        raise config.unsupported("num_local_experts", "only a dense Granite 4 can be converted")
    mamba = ("mamba", "linear_attention")
    if not all(model.layer_flags("layer_types", ("attention", "full_attention"), mamba) or [False]):
        raise config.unsupported("layer_types", "only Granite without Mamba can be converted")
    return _keys(model) | {
        Keys.LLM.FEED_FORWARD_LENGTH: config.integer("shared_intermediate_size"),
        # llama.cpp's Granite takes this key as its switch for RoPE.
        Keys.Rope.SCALING_FINETUNED: config.get("position_embedding_type") == "rope",
    }


def _hybrid_layer(layer: blocks.TensorScope, model: Decoder) -> blocks.Tensors:
    inner = model.config.integer("shared_intermediate_size")
    yield from llama.attention(layer, model)
    fused = layer.take("shared_mlp.input_linear.weight", 2 * inner, model.width)
    gate, up = fused.band(0, inner), fused.band(inner, inner)
    yield from layer.named({"ffn_gate.weight": gate, "ffn_up.weight": up})
    yield from layer.weight("ffn_down", "shared_mlp.output_linear", model.width, inner)


def _expert_count(model: Decoder) -> int:
    return model.config.integer("num_local_experts", 8, most=MAX_EXPERTS)


def _experts_keys(model: Decoder) -> Metadata:
    count = _expert_count(model)
    used = model.config.integer("num_experts_per_tok", 2, most=count)
    return _keys(model) | {Keys.LLM.EXPERT_COUNT: count, Keys.LLM.EXPERT_USED_COUNT: used}


def _experts_layer(layer: blocks.TensorScope, model: Decoder) -> blocks.Tensors:
    count, inner, outer = _expert_count(model), model.ffn_width, model.width
    yield from llama.attention(layer, model)
    router = layer.take("block_sparse_moe.router.layer.weight", count, outer)
    fused = layer.take("block_sparse_moe.input_linear.weight", count, 2 * inner, outer)
    down = layer.take("block_sparse_moe.output_linear.weight", count, outer, inner)
    gate, up = (part_of_each(fused, 2 * inner, n, (count, inner, outer), inner) for n in (0, inner))
    yield from layer.named(
        {
            "ffn_gate_inp.weight": exact(router),
            "ffn_gate_exps.weight": gate,
            "ffn_up_exps.weight": up,
            "ffn_down_exps.weight": down,
        }
    )


FAMILY = replace(
    llama.FAMILY,
    classes=("GraniteForCausalLM",),
    model_type="granite",
    architecture="granite",
    keys=_keys,
)
DENSE_HYBRID = replace(
    FAMILY,
    classes=("GraniteMoeHybridForCausalLM",),
    model_type="granitemoehybrid",
    keys=_hybrid_keys,
    layer=_hybrid_layer,
)
WITH_EXPERTS = replace(
    FAMILY,
    classes=("GraniteMoeForCausalLM",),
    model_type="granitemoe",
    architecture="granitemoe",
    keys=_experts_keys,
    layer=_experts_layer,
)
