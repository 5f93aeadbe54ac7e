"""Groups of tensors that families share, under transformers' usual names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from .....storage.tensor import LazyTensor
from ...checkpoint.weights import Weights
from .decoder import Decoder
from .transforms import reorder_heads

Tensors = Iterator[tuple[str, LazyTensor]]
"""Tensors with their GGUF names, in the order that they are written."""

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
        """Take the tensor of this name under the prefix. It must have this shape."""
        return self.weights.take(self.source + name, *shape)

    def named(self, tensors: Mapping[str, LazyTensor]) -> Tensors:
        """Yield these tensors with the GGUF prefix before their names."""
        return ((self.target + name, tensor) for name, tensor in tensors.items())

    def weight(self, target: str, source: str, *shape: int, bias: bool = False) -> Tensors:
        """Yield a module's weight, and with `bias` its bias, under the GGUF name `target`."""
        yield f"{self.target}{target}.weight", self.take(f"{source}.weight", *shape)
        if bias:
            yield f"{self.target}{target}.bias", self.take(f"{source}.bias", shape[0])


def layers(weights: Weights, count: int, source: str, target: str) -> Iterator[TensorScope]:
    """Yield the scope of each numbered layer under a prefix, such as model.layers."""
    for index in range(count):
        yield TensorScope(weights, f"{source}.{index}.", f"{target}.{index}.", index)


def norms(layer: TensorScope, model: Decoder, names: Mapping[str, str] = USUAL_NORMS) -> Tensors:
    """Yield a layer's norms. `names` maps their GGUF names to the checkpoint's."""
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
    """Yield a layer's query, key, value and output projections.

    `order` rearranges each query and key head into the layout that llama.cpp rotates.
    """
    for letter, rows in (("q", model.query_width), ("k", model.kv_width), ("v", model.kv_width)):
        names = (f"attn_{letter}", f"self_attn.{letter}_proj")
        for name, tensor in layer.weight(*names, rows, model.width, bias=bias):
            yield name, tensor if order is None or letter == "v" else reorder_heads(tensor, order)
    shape = (model.width, model.query_width)
    yield from layer.weight("attn_output", "self_attn.o_proj", *shape, bias=output_bias)


def query_key_norms(layer: TensorScope, query_size: int, key_size: int) -> Tensors:
    """Yield the norms of the queries and the keys."""
    yield from layer.weight("attn_q_norm", "self_attn.q_norm", query_size)
    yield from layer.weight("attn_k_norm", "self_attn.k_norm", key_size)


def fused_ffn(
    layer: TensorScope, model: Decoder, up: str = "mlp.gate_up_proj", down: str = "mlp.down_proj"
) -> Tensors:
    """Yield a feed-forward network whose gate and up projections are one matrix."""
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
    """Yield a feed-forward network's gate, up and down projections."""
    for part, shape in (("gate", (inner, outer)), ("up", (inner, outer)), ("down", (outer, inner))):
        yield from layer.weight(f"ffn_{part}{suffix}", f"{source}.{part}_proj", *shape, bias=bias)
