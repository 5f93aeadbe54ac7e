"""Llama, and the small models that share its layout, such as SmolLM2."""

from .parts import blocks
from .parts.decoder import Decoder, read_decoder, require_full_rotation
from .parts.family import Family
from .parts.transforms import halves_to_pairs

_ROPE_KINDS = ("linear", "yarn", "llama3")


def attention(layer: blocks.TensorScope, model: Decoder) -> blocks.Tensors:
    """Yield a layer's norms and attention, with Q and K in the order that llama.cpp rotates."""
    bias = model.config.flag("attention_bias", False)
    order = halves_to_pairs(model.head_size, model.head_size)
    yield from blocks.norms(layer, model)
    yield from blocks.attention(layer, model, bias=bias, output_bias=bias, order=order)


def _layer(layer: blocks.TensorScope, model: Decoder) -> blocks.Tensors:
    bias = model.config.flag("mlp_bias", False)
    yield from attention(layer, model)
    yield from blocks.gated_ffn(layer, model.width, model.ffn_width, bias=bias)


FAMILY = Family(
    classes=("LlamaForCausalLM",),
    model_type="llama",
    architecture="llama",
    defaults={"max_position_embeddings": 2048, "rms_norm_eps": 1e-6},
    decoder=lambda config: require_full_rotation(read_decoder(config, _ROPE_KINDS)),
    layer=_layer,
)
