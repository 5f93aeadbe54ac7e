"""The sizes of a transformer decoder, and the keys that every family writes for them."""

from dataclasses import dataclass

from gguf import Keys

from .....report import InputError, UnsupportedError
from .....storage.gguf.header import Metadata
from ...checkpoint.config import Config
from .rope import Rope, read_rope

MTP_LAYERS = "the number of multi-token prediction layers to write"
"""A key that we add to the config, once the weights have been seen."""
MAX_LAYERS = 500  # llama.cpp aborts past 512
MAX_VOCAB = 4_000_000


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """A decoder's sizes and rope settings, with the config that they came from."""

    config: Config
    layers: int
    width: int
    ffn_width: int
    heads: int
    kv_heads: int
    head_size: int
    vocab_size: int
    context: int
    epsilon: float
    rope: Rope
    mtp_layers: int = 0

    def __post_init__(self) -> None:
        # llama.cpp aborts the process on either of these.
        if self.heads % self.kv_heads:
            raise InputError(
                f"{self.config.where} has {self.heads} heads, which cannot share "
                f"{self.kv_heads} key-value heads evenly."
            )
        if self.rope.dimensions % 2 or self.rope.dimensions > self.head_size:
            raise InputError(
                f"{self.config.where} rotates {self.rope.dimensions} of a head's {self.head_size} "
                "dimensions. That must be an even number within the head."
            )

    @property
    def query_width(self) -> int:
        return self.heads * self.head_size

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_size

    def layer_flags(self, key: str, yes: tuple[str, ...], no: tuple[str, ...]) -> list[bool] | None:
        """Read a list that gives each layer one of two kinds, as True for `yes` or False."""
        kinds = self.config.get(key)
        if kinds is None:
            return None
        # A longer list also covers the MTP layers, or the layers that were cut from the end.
        if not isinstance(kinds, list | str) or len(kinds) < self.layers:
            raise self.config.invalid(key, f"a list of {self.layers} kinds of layer")
        if any(kind not in yes + no for kind in kinds):
            raise self.config.invalid(key, f"a list of {yes[0]} and {no[0]}")
        return [kind in yes for kind in kinds[: self.layers]]

    def metadata(self) -> Metadata:
        return {
            Keys.LLM.BLOCK_COUNT: self.layers + self.mtp_layers,
            **({Keys.LLM.NEXTN_PREDICT_LAYERS: self.mtp_layers} if self.mtp_layers else {}),
            Keys.LLM.CONTEXT_LENGTH: max(self.context, self.rope.extended_context),
            Keys.LLM.EMBEDDING_LENGTH: self.width,
            Keys.LLM.FEED_FORWARD_LENGTH: self.ffn_width,
            Keys.LLM.VOCAB_SIZE: self.vocab_size,
            Keys.Attention.HEAD_COUNT: self.heads,
            Keys.Attention.HEAD_COUNT_KV: self.kv_heads,
            Keys.Attention.KEY_LENGTH: self.head_size,
            Keys.Attention.VALUE_LENGTH: self.head_size,
            Keys.Attention.LAYERNORM_RMS_EPS: self.epsilon,
            **self.rope.metadata(),
        }


def read_decoder(config: Config, rope_kinds: tuple[str, ...] = ("linear", "yarn")) -> Decoder:
    """Read the config keys that transformers' own model classes share."""
    config.require("hidden_act", "silu", "swish")
    width, heads = config.integer("hidden_size"), config.integer("num_attention_heads")
    head_size = config.integer("head_dim", width // heads)
    context = config.integer("max_position_embeddings")
    return Decoder(
        config=config,
        layers=config.integer("num_hidden_layers", most=MAX_LAYERS),
        mtp_layers=config.integer(MTP_LAYERS, 0, least=0),
        width=width,
        ffn_width=config.integer("intermediate_size"),
        heads=heads,
        kv_heads=config.integer("num_key_value_heads", heads),
        head_size=head_size,
        vocab_size=config.integer("vocab_size", most=MAX_VOCAB),
        context=context,
        epsilon=config.number("rms_norm_eps"),
        rope=read_rope(config, head_size, context, rope_kinds),
    )


def require_square_attention(model: Decoder) -> Decoder:
    """Return the model, unless its heads do not exactly fill its width."""
    if model.query_width != model.width:
        raise UnsupportedError(
            f"{model.config.where} has {model.heads} heads of {model.head_size} in a width of "
            f"{model.width}. In this architecture, llama.cpp needs them to fill the width."
        )
    return model


def require_full_rotation(model: Decoder) -> Decoder:
    """Return the model, unless rope covers only a part of each head."""
    if model.rope.dimensions != model.head_size:
        raise UnsupportedError(
            f"{model.config.where} has a partial_rotary_factor, and llama.cpp rotates the whole "
            "head in this architecture."
        )
    return model
