"""Multi-head latent attention (MLA), whose cache holds one small vector a token."""

from dataclasses import dataclass, replace

from gguf import Keys

from .....storage.gguf.header import Metadata
from ...checkpoint.config import Config
from .blocks import Tensors, TensorScope
from .decoder import Decoder, read_decoder
from .rope import Rope
from .transforms import halves_to_pairs, part_of_each, reorder_heads, transpose_each


@dataclass(frozen=True, kw_only=True)
class LatentAttention:
    """The sizes of latent attention."""

    model: Decoder
    query_rank: int
    """The size of the compressed queries, or 0 if they are not compressed."""
    kv_rank: int
    plain_size: int
    """The size of the part of a query or key head that is not rotated."""
    value_size: int

    def metadata(self) -> Metadata:
        keys, rotated = Keys.Attention, self.model.rope.dimensions
        # llama.cpp folds the decompression into the queries, which leaves one large shared head.
        return self.model.metadata() | {
            keys.HEAD_COUNT_KV: 1,
            keys.KEY_LENGTH: self.kv_rank + rotated,
            keys.VALUE_LENGTH: self.kv_rank,
            keys.KEY_LENGTH_MLA: self.plain_size + rotated,
            keys.VALUE_LENGTH_MLA: self.value_size,
            keys.Q_LORA_RANK: self.query_rank,
            keys.KV_LORA_RANK: self.kv_rank,
        }

    def tensors(self, layer: TensorScope) -> Tensors:
        width, heads, rotated = self.model.width, self.model.heads, self.model.rope.dimensions
        head_size, cached = self.plain_size + rotated, self.kv_rank + rotated
        query = "q_b" if self.query_rank else "q"
        if self.query_rank:
            yield from layer.weight("attn_q_a", "self_attn.q_a_proj", self.query_rank, width)
            yield from layer.weight("attn_q_a_norm", "self_attn.q_a_layernorm", self.query_rank)
        query_shape = (heads * head_size, self.query_rank or width)
        queries = layer.take(f"self_attn.{query}_proj.weight", *query_shape)
        compress = layer.take("self_attn.kv_a_proj_with_mqa.weight", cached, width)
        if not self.model.config.flag("rope_interleave", True):
            queries = reorder_heads(queries, halves_to_pairs(head_size, rotated))
            compress = reorder_heads(compress, halves_to_pairs(cached, rotated))

        plain, values, rank = self.plain_size, self.value_size, self.kv_rank
        group = plain + values
        expand = layer.take("self_attn.kv_b_proj.weight", heads * group, rank)
        to_keys = part_of_each(expand, group, 0, (heads, plain, rank), plain)
        to_values = part_of_each(expand, group, plain, (heads, values, rank), values)
        yield from layer.named(
            {
                f"attn_{query}.weight": queries,
                "attn_kv_a_mqa.weight": compress,
                "attn_k_b.weight": transpose_each(to_keys),
                "attn_v_b.weight": to_values,
            }
        )
        yield from layer.weight("attn_kv_a_norm", "self_attn.kv_a_layernorm", rank)
        yield from layer.weight("attn_output", "self_attn.o_proj", width, heads * values)


def read_latent_decoder(
    config: Config, rope_kinds: tuple[str, ...] = (), *, rotary: bool = True
) -> Decoder:
    """Read a decoder with latent attention. Its head size is that of the rotated part."""
    config.require("attention_bias", False)
    # `head_dim` means something else in each release's config, and transformers ignores it.
    rotated = config.integer("qk_rope_head_dim") if rotary else 2
    heads = {"head_dim": rotated, "num_key_value_heads": 1}
    model = read_decoder(config.with_values(heads), rope_kinds)
    return model if rotary else replace(model, rope=Rope(0, model.rope.base))


def read_latent(model: Decoder) -> LatentAttention:
    """Read the sizes of a decoder's latent attention."""
    return LatentAttention(
        model=model,
        query_rank=model.config.integer("q_lora_rank", 0, least=0),
        kv_rank=model.config.integer("kv_lora_rank"),
        plain_size=model.config.integer("qk_nope_head_dim"),
        value_size=model.config.integer("v_head_dim"),
    )
