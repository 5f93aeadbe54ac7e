"""GLM-4.5, Air, 4.6, 4.7 and GLM-4.5V's text: grouped heads, and experts."""

from dataclasses import replace

from ....storage.gguf.header import Metadata
from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from . import glm_vision
from .parts import blocks, mtp
from .parts.decoder import read_decoder
from .parts.experts import read_experts
from .parts.family import Family, Tensors

_DEFAULTS = {
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "partial_rotary_factor": 0.5,
    "num_experts_per_tok": 8,
    "routed_scaling_factor": 1.0,
    "first_k_dense_replace": 1,
}
_VISION_DEFAULTS = {
    "max_position_embeddings": 65536,
    "attention_bias": True,
    "mrope_section": [8, 12, 12],
}
_NORMS = {"attn_norm": "input_layernorm", "post_attention_norm": "post_attention_layernorm"}


def _metadata(config: Config) -> Metadata:
    model = read_decoder(config)
    return model.metadata() | read_experts(model, least_shared=0).metadata


def _tensors(config: Config, weights: Weights) -> Tensors:
    model = read_decoder(config)
    experts = read_experts(model, least_shared=0)
    yield from blocks.ends(weights, model)
    for layer in blocks.layers(weights, model):
        yield from blocks.norms(layer, model, _NORMS)
        yield from blocks.attention(layer, model, bias=config.flag("attention_bias", False))
        if config.flag("use_qk_norm", False):
            yield from blocks.query_key_norms(layer, model.head_size, model.head_size)
        yield from experts.tensors(layer)
        yield from mtp.tensors(layer, model)


FAMILY = Family(
    classes=("Glm4MoeForCausalLM",),
    model_type="glm4_moe",
    architecture="glm4moe",
    defaults=_DEFAULTS,
    metadata=_metadata,
    tensors=_tensors,
    has_mtp=True,
    is_glm=True,
    has_half_rope=lambda file: True,
)
VISION = replace(
    FAMILY,
    classes=("Glm4vMoeForConditionalGeneration",),
    model_type="glm4v_moe",
    defaults=_DEFAULTS | _VISION_DEFAULTS,
    projector=glm_vision.GLM_4V,
)
