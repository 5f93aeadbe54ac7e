"""GLM-4.5, Air, 4.6, 4.7 and GLM-4.5V's text: grouped heads, and experts."""

from dataclasses import replace

from . import glm_vision
from .parts import blocks
from .parts.decoder import Decoder
from .parts.experts import read_experts
from .parts.family import Family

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


def _layer(layer: blocks.TensorScope, model: Decoder) -> blocks.Tensors:
    yield from blocks.norms(layer, model, _NORMS)
    yield from blocks.attention(layer, model, bias=model.config.flag("attention_bias", False))
    if model.config.flag("use_qk_norm", False):
        yield from blocks.query_key_norms(layer, model.head_size, model.head_size)
    yield from read_experts(model, least_shared=0).tensors(layer)


FAMILY = Family(
    classes=("Glm4MoeForCausalLM",),
    model_type="glm4_moe",
    architecture="glm4moe",
    defaults=_DEFAULTS,
    keys=lambda model: model.metadata() | read_experts(model, least_shared=0).metadata,
    layer=_layer,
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
