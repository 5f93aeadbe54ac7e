"""Llama, and the small models that share its layout, such as SmolLM2."""

from ....storage.tensor import computed
from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from .parts import blocks
from .parts.decoder import Decoder, read_decoder, require_full_rotation
from .parts.family import Family, Tensors
from .parts.transforms import halves_to_pairs

DEFAULTS = {"max_position_embeddings": 2048, "rms_norm_eps": 1e-6}


def decoder(config: Config) -> Decoder:
    return require_full_rotation(read_decoder(config, ("linear", "yarn", "llama3")))


def ends(weights: Weights, model: Decoder) -> Tensors:
    yield from blocks.ends(weights, model)
    if model.rope.divisors is not None:
        yield "rope_freqs.weight", computed("rope_scaling", model.rope.divisors)


def attention(layer: blocks.TensorScope, model: Decoder) -> Tensors:
    bias = model.config.flag("attention_bias", False)
    order = halves_to_pairs(model.head_size, model.head_size)
    yield from blocks.norms(layer, model)
    yield from blocks.attention(layer, model, bias=bias, output_bias=bias, order=order)


def tensors(config: Config, weights: Weights) -> Tensors:
    model, bias = decoder(config), config.flag("mlp_bias", False)
    yield from ends(weights, model)
    for layer in blocks.layers(weights, model):
        yield from attention(layer, model)
        yield from blocks.gated_ffn(layer, model.width, model.ffn_width, bias=bias)


FAMILY = Family(
    classes=("LlamaForCausalLM",),
    model_type="llama",
    architecture="llama",
    defaults=DEFAULTS,
    metadata=lambda config: decoder(config).metadata(),
    tensors=tensors,
)
