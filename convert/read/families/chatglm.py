"""chatglm2, chatglm3, glm-4-9b and codegeex4, whose model code comes with the checkpoint."""

import json
import re

from gguf import Keys

from ....report import NeedsOptionError, OptionError, Reporter
from ....vocab import is_sentencepiece
from ..checkpoint.checkpoint import Checkpoint
from ..checkpoint.config import Config
from .parts import blocks
from .parts.decoder import MAX_LAYERS, MAX_VOCAB, Decoder, require_square_attention
from .parts.family import Family
from .parts.rope import DEFAULT_BASE, Rope, linear

# A key that we add to the config: 2, 3, or 4 for glm-4-9b and codegeex4.
_VERSION = "the ChatGLM version"
_PUBLISHED = re.compile(r"(?:THUDM|zai-org|ZhipuAI)/(?:chatglm([23])|codegeex(2))-6b[\w-]*")
# <|user|> is no evidence, since a fine-tune of chatglm2 may have taken it from any other model.
_CHATGLM3_MARKUP = ("[gMASK]sop<|", "<|observation|>")
# The tokenizer's code appends these to the vocabulary. No data file lists them.
_CHATGLM2_TOKENS = ("[MASK]", "[gMASK]", "[sMASK]", "sop", "eop")
_CHATGLM3_TOKENS = (*_CHATGLM2_TOKENS, "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>")
_APPENDED_TOKENS = {2: _CHATGLM2_TOKENS, 3: _CHATGLM3_TOKENS, 4: ()}


def _add_version(
    config: Config, checkpoint: Checkpoint, stated: int | None, reporter: Reporter
) -> Config:
    """Tell chatglm2 from chatglm3, which share a config, a layout and a tokenizer file."""
    location = checkpoint.source.location
    if not is_sentencepiece(checkpoint.tokenizer):
        if stated is not None:
            raise OptionError(f"{location} is not chatglm2 or 3, but a later GLM.")
        return config.with_values({_VERSION: 4})
    versions = {stated} if stated else _indicated_versions(config, checkpoint)
    if len(versions) == 1:
        return config.with_values({_VERSION: versions.pop()})
    doubt = f"{location} could be chatglm2 or chatglm3"
    if config.number("rope_ratio", 1) != 1:
        raise NeedsOptionError(
            f"{doubt}, and the two read its rope_ratio differently.",
            "Say which with --chatglm-version 2 or 3.",
        )
    # With no ratio they compute alike. chatglm2 never writes the extra tokens, and without them
    # chatglm3 would never stop.
    reporter.notice(f"{doubt}, so it gets chatglm3's role tokens. --chatglm-version 2 omits them.")
    return config.with_values({_VERSION: 3})


def _indicated_versions(config: Config, checkpoint: Checkpoint) -> set[int]:
    """A model's name counts only if it is the publisher's, since trainers overwrite it."""
    settings = checkpoint.tokenizer.read_json("tokenizer_config.json")
    names = (config.get("_name_or_path"), settings.get("name_or_path"), checkpoint.model.repo_id)
    matches = (_PUBLISHED.fullmatch(str(name)) for name in names)
    versions = {int(match[1] or match[2]) for match in matches if match}
    text = json.dumps([settings, checkpoint.templates()])
    return versions | {3} if any(marker in text for marker in _CHATGLM3_MARKUP) else versions


def _rope(config: Config, dimensions: int) -> Rope:
    ratio = config.number("rope_ratio", 1)
    # chatglm2 divides the positions by it. Its successors multiply the base.
    if config.get(_VERSION) == 2 and ratio != 1:
        return linear(Rope(dimensions, DEFAULT_BASE), ratio)
    return Rope(dimensions, DEFAULT_BASE * ratio)


def _decoder(config: Config) -> Decoder:
    config.require_each(position_encoding_2d=False, rmsnorm=True, post_layer_norm=True)
    config.require_each(apply_residual_connection_post_layernorm=False, add_bias_linear=False)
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


def _layer(layer: blocks.TensorScope, model: Decoder) -> blocks.Tensors:
    qkv_shape = (model.query_width + 2 * model.kv_width, model.width)
    bias = model.config.flag("add_qkv_bias", False)
    yield from blocks.norms(layer, model)
    yield from layer.weight("attn_qkv", "self_attention.query_key_value", *qkv_shape, bias=bias)
    yield from layer.weight("attn_output", "self_attention.dense", model.width, model.width)
    yield from blocks.fused_ffn(layer, model, "mlp.dense_h_to_4h", "mlp.dense_4h_to_h")


FAMILY = Family(
    classes=("ChatGLMModel", "ChatGLMForConditionalGeneration"),
    model_type="chatglm",
    architecture="chatglm",
    decoder=_decoder,
    layer=_layer,
    layers_name="transformer.encoder.layers",
    norm_name="transformer.encoder.final_layernorm",
    ends=("transformer.embedding.word_embeddings", "transformer.output_layer"),
    vocab_key="padded_vocab_size",
    add_version=_add_version,
    appended_tokens=lambda config: _APPENDED_TOKENS[config.get(_VERSION)],
    is_glm=True,
    # The sizes rule out glm-edge, which has this architecture and may rotate the whole head.
    has_half_rope=lambda f: (f.integer(Keys.LLM.EMBEDDING_LENGTH), f.head_size) == (4096, 128),
)
