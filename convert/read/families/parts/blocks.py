"""Groups of tensors that families share, under transformers' usual names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from .....storage.tensor import LazyTensor
from ...checkpoint.weights import Weights
from .decoder import Decoder
from .family import USUAL_ENDS, Tensors
from .transforms import reorder_heads

USUAL_NORMS = {"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm"}


@dataclass(frozen=True)
class TensorScope:
    """A prefix in the checkpoint, and the GGUF prefix that its tensors get."""

    weights: Weights
    source: str
    target: str
    index: int = 0

    def __contains__(self, name: str) -> bool:
        return self.source + name in self.weights

    def take(self, name: str, *shape: int) -> LazyTensor:
        return self.weights.take(self.source + name, *shape)

    def named(self, tensors: Mapping[str, LazyTensor]) -> Tensors:
        return ((self.target + name, tensor) for name, tensor in tensors.items())

    def weight(self, target: str, source: str, *shape: int, bias: bool = False) -> Tensors:
        yield f"{self.target}{target}.weight", self.take(f"{source}.weight", *shape)
        if bias:
            yield f"{self.target}{target}.bias", self.take(f"{source}.bias", shape[0])


def layers(weights: Weights, model: Decoder, prefix: str = "model.layers") -> Iterator[TensorScope]:
    for index in range(model.layers + model.mtp_layers):
        yield TensorScope(weights, f"{prefix}.{index}.", f"blk.{index}.", index)


def ends(
    weights: Weights,
    model: Decoder,
    names: tuple[str, str] = USUAL_ENDS,
    norm: str = "model.norm",
    *,
    can_tie: bool = True,
) -> Tensors:
    """The embedding, the last norm and the head. With `can_tie`, a tied head is left out."""
    root, shape = TensorScope(weights, "", ""), (model.vocab_size, model.width)
    embedding, head = names
    if model.config.flag("tie_word_embeddings", False):
        # Saving a tied pair keeps either name. If both were saved, transformers uses both.
        saved = [name for name in names if f"{name}.weight" in weights] or [embedding]
        embedding, head = saved[0], saved[-1]
    yield from root.weight("token_embd", embedding, *shape)
    yield from root.weight("output_norm", norm, model.width)
    if head != embedding or not can_tie:
        yield from root.weight("output", head, *shape)


def norms(layer: TensorScope, model: Decoder, names: Mapping[str, str] = USUAL_NORMS) -> Tensors:
    for target, source in names.items():
        yield from layer.weight(target, source, model.width)


def attention(
    layer: TensorScope,
    model: Decoder,
    *,
    bias: bool = False,
    output_bias: bool = False,
    order: np.ndarray | None = None,
) -> Tensors:
    """`order` rearranges each query and key head into the layout that llama.cpp rotates."""
    for letter, rows in (("q", model.query_width), ("k", model.kv_width), ("v", model.kv_width)):
        names = (f"attn_{letter}", f"self_attn.{letter}_proj")
        for name, tensor in layer.weight(*names, rows, model.width, bias=bias):
            yield name, tensor if order is None or letter == "v" else reorder_heads(tensor, order)
    shape = (model.width, model.query_width)
    yield from layer.weight("attn_output", "self_attn.o_proj", *shape, bias=output_bias)


def query_key_norms(layer: TensorScope, query_size: int, key_size: int) -> Tensors:
    yield from layer.weight("attn_q_norm", "self_attn.q_norm", query_size)
    yield from layer.weight("attn_k_norm", "self_attn.k_norm", key_size)


def fused_ffn(
    layer: TensorScope, model: Decoder, up: str = "mlp.gate_up_proj", down: str = "mlp.down_proj"
) -> Tensors:
    yield from layer.weight("ffn_up", up, 2 * model.ffn_width, model.width)
    yield from layer.weight("ffn_down", down, model.width, model.ffn_width)


def gated_ffn(
    layer: TensorScope,
    outer: int,
    inner: int,
    source: str = "mlp",
    suffix: str = "",
    bias: bool = False,
) -> Tensors:
    for part, shape in (("gate", (inner, outer)), ("up", (inner, outer)), ("down", (outer, inner))):
        yield from layer.weight(f"ffn_{part}{suffix}", f"{source}.{part}_proj", *shape, bias=bias)
