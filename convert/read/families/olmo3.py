"""OLMo 3: norms after each sublayer only, and a sliding window in most layers."""

from gguf import GGUFValueType, Keys

from ....storage.gguf.header import Metadata, Typed
from ..checkpoint.config import Config
from .parts import blocks
from .parts.decoder import Decoder, read_decoder, require_full_rotation, require_square_attention
from .parts.family import Family

_DEFAULTS = {
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "sliding_window": 4096,
}
_NORMS = {
    "post_attention_norm": "post_attention_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}


def _decoder(config: Config) -> Decoder:
    """transformers 5 has rope settings by kind of layer. llama.cpp scales only full attention."""
    by_kind = config.section("rope_parameters")
    if by_kind.get("full_attention"):
        config = config.with_values({"rope_parameters": by_kind.get("full_attention")})
    model = require_square_attention(require_full_rotation(read_decoder(config)))
    sliding = by_kind.section("sliding_attention")
    sliding.require_each(rope_type="default", rope_theta=model.rope.base)
    return model


def _keys(model: Decoder) -> Metadata:
    sliding = model.layer_flags("layer_types", ("sliding_attention",), ("full_attention",))
    sliding = sliding or [layer % 4 != 3 for layer in range(model.layers)]
    if not any(sliding):
        return model.metadata()
    return model.metadata() | {
        Keys.Attention.SLIDING_WINDOW: model.config.integer("sliding_window"),
        Keys.Attention.SLIDING_WINDOW_PATTERN: Typed(GGUFValueType.BOOL, sliding),
    }


def _layer(layer: blocks.TensorScope, model: Decoder) -> blocks.Tensors:
    yield from blocks.norms(layer, model, _NORMS)
    yield from blocks.attention(layer, model)
    yield from blocks.query_key_norms(layer, model.query_width, model.kv_width)
    yield from blocks.gated_ffn(layer, model.width, model.ffn_width)


FAMILY = Family(
    classes=("Olmo3ForCausalLM",),
    model_type="olmo3",
    architecture="olmo2",
    defaults=_DEFAULTS,
    decoder=_decoder,
    keys=_keys,
    layer=_layer,
    can_tie=False,
)
