"""Llama, and the small models that share its layout, such as SmolLM2."""

from ..checkpoint.config import Config
from ..checkpoint.tensor import computed
from ..checkpoint.weights import Weights
from . import blocks
from .decoder import Decoder, read_decoder, require_full_rotation
from .family import Family, Tensors

_DEFAULTS = {"max_position_embeddings": 2048, "rms_norm_eps": 1e-6}


def _decoder(config: Config) -> Decoder:
    model = read_decoder(config.with_defaults(_DEFAULTS), ("linear", "yarn", "llama3"))
    return require_full_rotation(model)


def _tensors(config: Config, weights: Weights) -> Tensors:
    model = _decoder(config)
    yield from blocks.ends(weights, model)
    if model.rope.divisors is not None:
        yield "rope_freqs.weight", computed("rope_scaling", model.rope.divisors)
    bias = config.flag("attention_bias", False)
    for layer in blocks.layers(weights, model):
        yield from blocks.norms(layer, model)
        yield from blocks.attention(layer, model, bias=bias, output_bias=bias, interleave=True)
        yield from blocks.gated_ffn(layer, model, bias=config.flag("mlp_bias", False))


FAMILY = Family(
    classes=("LlamaForCausalLM",),
    model_type="llama",
    architecture="llama",
    metadata=lambda config: _decoder(config).metadata(),
    tensors=_tensors,
)
