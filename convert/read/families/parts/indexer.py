"""The indexer of sparse attention, which picks the tokens that a query may see."""

from dataclasses import dataclass

from gguf import GGUFValueType, Keys

from .....model.inferred import INDEXER_TYPES
from .....report import InputError
from .....storage.gguf.header import Metadata, Typed
from .blocks import Tensors, TensorScope
from .decoder import Decoder
from .latent import LatentAttention
from .transforms import exact


@dataclass(frozen=True, kw_only=True)
class Indexer:
    """The indexer's sizes, and which layers have one."""

    latent: LatentAttention
    heads: int
    head_size: int
    top_k: int
    own: list[bool]
    """For each layer: whether it has an indexer, or reuses the choice of the one before."""

    def metadata(self) -> Metadata:
        keys = Keys.Attention.Indexer
        return {
            keys.HEAD_COUNT: self.heads,
            keys.KEY_LENGTH: self.head_size,
            keys.TOP_K: self.top_k,
            # This is always written, since without it llama.cpp guesses from the context length.
            INDEXER_TYPES: Typed(GGUFValueType.BOOL, self.own),
        }

    def is_in(self, layer: TensorScope) -> bool:
        """True if the layer needs an indexer, or was saved with one that it does not need."""
        required = layer.index < len(self.own) and self.own[layer.index]
        return required or "self_attn.indexer.wk.weight" in layer

    def tensors(self, layer: TensorScope) -> Tensors:
        width, size, prefix = self.latent.model.width, self.head_size, "self_attn.indexer"
        query_shape = (self.heads * size, self.latent.query_rank)
        yield from layer.weight("indexer.attn_q_b", f"{prefix}.wq_b", *query_shape)
        yield from layer.weight("indexer.attn_k", f"{prefix}.wk", size, width)
        yield from layer.weight("indexer.k_norm", f"{prefix}.k_norm", size, bias=True)
        head_weights = layer.take(f"{prefix}.weights_proj.weight", self.heads, width)
        yield from layer.named({"indexer.proj.weight": exact(head_weights)})


def read_indexer(latent: LatentAttention, first_layer: int = 0) -> Indexer:
    """Read the indexer's sizes. `first_layer` is the first that has sparse attention."""
    config = latent.model.config
    config.integer("q_lora_rank")
    own = _own_indexers(latent.model)
    if not own[first_layer]:
        raise InputError(f"{config.where} gives its first sparse attention layer no indexer.")
    return Indexer(
        latent=latent,
        heads=config.integer("index_n_heads"),
        head_size=config.integer("index_head_dim", least=max(latent.model.rope.dimensions, 1)),
        top_k=config.integer("index_topk", 2048),
        own=own,
    )


def _own_indexers(model: Decoder) -> list[bool]:
    for key in ("indexer_types", "index_topk_pattern"):
        if flags := model.layer_flags(key, ("full", "F"), ("shared", "S")):
            return flags
    period = model.config.integer("index_topk_freq", 1, least=0) or 1
    offset = model.config.integer("index_skip_topk_offset", 2, least=0)
    return [max(layer - offset + 1, 0) % period == 0 for layer in range(model.layers)]
