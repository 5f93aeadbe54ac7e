"""GLM-4-0414, Z1, 4.1V and OCR: a norm after each sublayer as well as before it."""

from dataclasses import replace

from . import glm_vision
from .glm import DEFAULTS
from .parts import blocks
from .parts.decoder import Decoder
from .parts.family import Family
from .parts.transforms import pairs_to_halves

_VISION_DEFAULTS = {
    "head_dim": None,
    "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-5,
    "partial_rotary_factor": 1.0,
    "mrope_section": [8, 12, 12],
}
_OCR_DEFAULTS = {
    "attention_bias": False,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
}
_NORMS = {
    **blocks.USUAL_NORMS,
    "post_attention_norm": "post_self_attn_layernorm",
    "post_ffw_norm": "post_mlp_layernorm",
}


def _layer(layer: blocks.TensorScope, model: Decoder) -> blocks.Tensors:
    # With rope sections, llama.cpp pairs a head's two halves, but this model pairs neighbours.
    order = pairs_to_halves(model.head_size, model.rope.dimensions) if model.rope.sections else None
    bias = model.config.flag("attention_bias", True)
    yield from blocks.norms(layer, model, _NORMS)
    yield from blocks.attention(layer, model, bias=bias, order=order)
    yield from blocks.fused_ffn(layer, model)


FAMILY = Family(
    classes=("Glm4ForCausalLM",),
    model_type="glm4",
    architecture="glm4",
    defaults=DEFAULTS,
    layer=_layer,
    is_glm=True,
    has_half_rope=lambda file: True,
)
VISION = replace(
    FAMILY,
    classes=("Glm4vForConditionalGeneration",),
    model_type="glm4v",
    defaults=DEFAULTS | _VISION_DEFAULTS,
    projector=glm_vision.GLM_4V,
)
OCR = replace(
    VISION,
    classes=("GlmOcrForConditionalGeneration",),
    model_type="glm_ocr",
    defaults={**VISION.defaults, **_OCR_DEFAULTS},
    has_mtp=True,
    projector=glm_vision.GLM_OCR,
)
