"""chatglm2, chatglm3, glm-4-9b and codegeex4, whose model code comes with the checkpoint."""

from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from .chatglm_version import VERSION
from .parts import blocks
from .parts.decoder import MAX_LAYERS, MAX_VOCAB, Decoder, require_square_attention
from .parts.family import Family, Tensors
from .parts.rope import DEFAULT_BASE, Rope, linear

_ENDS = ("transformer.embedding.word_embeddings", "transformer.output_layer")
_ONLY_SUPPORTED = {
    "position_encoding_2d": False,
    "rmsnorm": True,
    "post_layer_norm": True,
    "apply_residual_connection_post_layernorm": False,
    "add_bias_linear": False,
}


def _rope(config: Config, dimensions: int) -> Rope:
    ratio = config.number("rope_ratio", 1)
    # chatglm2 divides the positions by it. Its successors multiply the base.
    if config.get(VERSION) == 2 and ratio != 1:
        return linear(Rope(dimensions, DEFAULT_BASE), ratio)
    return Rope(dimensions, DEFAULT_BASE * ratio)


def _decoder(config: Config) -> Decoder:
    for key, value in _ONLY_SUPPORTED.items():
        config.require(key, value)
    if not config.flag("multi_query_attention", False):
        raise config.unsupported("multi_query_attention", "only grouped heads can be converted")
    head_size = config.integer("kv_channels")
    model = Decoder(
        config=config,
        layers=config.integer("num_layers", most=MAX_LAYERS),
        width=config.integer("hidden_size"),
        ffn_width=config.integer("ffn_hidden_size"),
        heads=config.integer("num_attention_heads"),
        kv_heads=config.integer("multi_query_group_num"),
        head_size=head_size,
        vocab_size=config.integer("padded_vocab_size", most=MAX_VOCAB),
        context=config.integer("seq_length"),
        epsilon=config.number("layernorm_epsilon"),
        rope=_rope(config, head_size // 2),
    )
    return require_square_attention(model)


def _tensors(config: Config, weights: Weights) -> Tensors:
    model = _decoder(config)
    yield from blocks.ends(weights, model, _ENDS, "transformer.encoder.final_layernorm")
    qkv_shape = (model.query_width + 2 * model.kv_width, model.width)
    bias = config.flag("add_qkv_bias", False)
    for layer in blocks.layers(weights, model, "transformer.encoder.layers"):
        yield from blocks.norms(layer, model)
        yield from layer.weight("attn_qkv", "self_attention.query_key_value", *qkv_shape, bias=bias)
        yield from layer.weight("attn_output", "self_attention.dense", model.width, model.width)
        yield from blocks.fused_ffn(layer, model, "mlp.dense_h_to_4h", "mlp.dense_4h_to_h")


FAMILY = Family(
    classes=("ChatGLMModel", "ChatGLMForConditionalGeneration"),
    model_type="chatglm",
    architecture="chatglm",
    metadata=lambda config: _decoder(config).metadata(),
    tensors=_tensors,
    is_glm=True,
    ends=_ENDS,
    vocab_key="padded_vocab_size",
)
