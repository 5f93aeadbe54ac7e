"""Dense Granite: Llama with four multipliers."""

from dataclasses import replace

from gguf import Keys

from ....storage.gguf.header import Metadata
from . import llama
from .parts import blocks
from .parts.decoder import Decoder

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
        raise config.unsupported("num_local_experts", "only dense Granite can be converted")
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
