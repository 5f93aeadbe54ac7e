"""glm-4-9b-hf and glm-edge: the same mathematics as chatglm, under transformers' names."""

import numpy as np
from gguf import Keys

from ....model.model_file import ModelFile
from .parts import blocks
from .parts.decoder import Decoder, read_decoder, require_square_attention
from .parts.family import Family

# The defaults of GlmConfig and Glm4Config in transformers.
DEFAULTS = {
    "head_dim": 128,
    "num_key_value_heads": 2,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1.5625e-07,
    "partial_rotary_factor": 0.5,
}
_CONVERTER_DEFAULTS = (10000, float(np.float32(1e-5)))  # a GGUF holds the epsilon in 32 bits


def _layer(layer: blocks.TensorScope, model: Decoder) -> blocks.Tensors:
    yield from blocks.norms(layer, model)
    yield from blocks.attention(layer, model, bias=model.config.flag("attention_bias", True))
    yield from blocks.fused_ffn(layer, model)


def _wrong_context(file: ModelFile) -> str | None:
    context = file.integer(Keys.LLM.CONTEXT_LENGTH)
    found = map(file.value, (Keys.Rope.FREQ_BASE, Keys.Attention.LAYERNORM_RMS_EPS))
    if context != file.integer(Keys.LLM.EMBEDDING_LENGTH) or tuple(found) != _CONVERTER_DEFAULTS:
        return None
    return (
        f"Its context length is its hidden size, {context}, its rope base 10000 and its "
        "epsilon 1e-05. llama.cpp's converter writes these whatever the config says."
    )


FAMILY = Family(
    classes=("GlmForCausalLM",),
    model_type="glm",
    architecture="chatglm",
    defaults=DEFAULTS,
    decoder=lambda config: require_square_attention(read_decoder(config)),
    layer=_layer,
    is_glm=True,
    wrong_context=_wrong_context,
)
