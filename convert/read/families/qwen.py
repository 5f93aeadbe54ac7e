"""Dense Qwen2, which has biases on Q, K and V, and Qwen3, which has norms on Q and K instead."""

from ..checkpoint.config import Config
from .parts import blocks
from .parts.decoder import Decoder, read_decoder, require_full_rotation, require_square_attention
from .parts.family import Family

_DEFAULTS = {"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "num_key_value_heads": 32}


def _decoder(config: Config) -> Decoder:
    config.require("use_sliding_window", False)
    return require_full_rotation(read_decoder(config))


def _layer(layer: blocks.TensorScope, model: Decoder, is_qwen3: bool) -> blocks.Tensors:
    yield from blocks.norms(layer, model)
    yield from blocks.attention(layer, model, bias=not is_qwen3)
    if is_qwen3:
        yield from blocks.query_key_norms(layer, model.head_size, model.head_size)
    yield from blocks.gated_ffn(layer, model.width, model.ffn_width)


QWEN2 = Family(
    classes=("Qwen2ForCausalLM",),
    model_type="qwen2",
    architecture="qwen2",
    defaults=_DEFAULTS,
    decoder=lambda config: require_square_attention(_decoder(config)),
    layer=lambda layer, model: _layer(layer, model, is_qwen3=False),
)
QWEN3 = Family(
    classes=("Qwen3ForCausalLM",),
    model_type="qwen3",
    architecture="qwen3",
    defaults=_DEFAULTS | {"head_dim": 128},
    decoder=_decoder,
    layer=lambda layer, model: _layer(layer, model, is_qwen3=True),
)
