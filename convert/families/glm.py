"""glm-4-9b-hf and glm-edge: the same mathematics as chatglm, under transformers' names."""

from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from .parts import blocks
from .parts.decoder import Decoder, read_decoder, require_square_attention
from .parts.family import Family, Tensors

# GlmConfig's and Glm4Config's, in transformers.
DEFAULTS = {
    "head_dim": 128,
    "num_key_value_heads": 2,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1.5625e-07,
    "partial_rotary_factor": 0.5,
}


def _decoder(config: Config) -> Decoder:
    return require_square_attention(read_decoder(config))


def _tensors(config: Config, weights: Weights) -> Tensors:
    model = _decoder(config)
    yield from blocks.ends(weights, model)
    for layer in blocks.layers(weights, model):
        yield from blocks.norms(layer, model)
        yield from blocks.attention(layer, model, bias=config.flag("attention_bias", True))
        yield from blocks.fused_ffn(layer, model)


FAMILY = Family(
    classes=("GlmForCausalLM",),
    model_type="glm",
    architecture="chatglm",
    defaults=DEFAULTS,
    metadata=lambda config: _decoder(config).metadata(),
    tensors=_tensors,
    is_glm=True,
)
