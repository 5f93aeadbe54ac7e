"""GLM-4-0414 and GLM-Z1: a norm after each sublayer as well as before it."""

from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from . import blocks
from .decoder import Decoder, read_decoder
from .family import Family, Tensors
from .glm import DEFAULTS

_NORMS = {
    **blocks.USUAL_NORMS,
    "post_attention_norm": "post_self_attn_layernorm",
    "post_ffw_norm": "post_mlp_layernorm",
}


def _decoder(config: Config) -> Decoder:
    return read_decoder(config.with_defaults(DEFAULTS))


def _tensors(config: Config, weights: Weights) -> Tensors:
    model = _decoder(config)
    yield from blocks.ends(weights, model)
    for layer in blocks.layers(weights, model):
        yield from blocks.norms(layer, model, _NORMS)
        yield from blocks.attention(layer, model, bias=config.flag("attention_bias", True))
        yield from blocks.fused_ffn(layer, model)


FAMILY = Family(
    classes=("Glm4ForCausalLM",),
    model_type="glm4",
    architecture="glm4",
    metadata=lambda config: _decoder(config).metadata(),
    tensors=_tensors,
)
