"""Groups of tensors that families share, under transformers' usual names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..checkpoint.weights import Weights
from .decoder import Decoder
from .family import Tensors
from .transforms import interleave_halves

USUAL_NORMS = {"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm"}


@dataclass(frozen=True)
class Scope:
    """A prefix in the checkpoint, and the GGUF prefix that its tensors get."""

    weights: Weights
    source: str
    target: str

    def weight(self, target: str, source: str, *shape: int, bias: bool = False) -> Tensors:
        target, source = self.target + target, self.source + source
        yield f"{target}.weight", self.weights.take(f"{source}.weight", *shape)
        if bias:
            yield f"{target}.bias", self.weights.take(f"{source}.bias", shape[0])


def layers(weights: Weights, model: Decoder, prefix: str = "model.layers") -> Iterator[Scope]:
    return (Scope(weights, f"{prefix}.{index}.", f"blk.{index}.") for index in range(model.layers))


def ends(
    weights: Weights,
    model: Decoder,
    embedding: str = "model.embed_tokens",
    norm: str = "model.norm",
    head: str = "lm_head",
) -> Tensors:
    """The embedding, the last norm and the output. With no output, llama.cpp ties the two."""
    weights.drop("*.inv_freq")  # a buffer that older code saved, and that follows from the config
    root, shape = Scope(weights, "", ""), (model.vocab_size, model.width)
    tied = model.config.flag("tie_word_embeddings", False)
    has_head = f"{head}.weight" in weights
    # Saving a tied pair keeps one of its names, not always the first.
    only_head = tied and has_head and f"{embedding}.weight" not in weights
    yield from root.weight("token_embd", head if only_head else embedding, *shape)
    yield from root.weight("output_norm", norm, model.width)
    # A head that was saved is used even if the config ties it, as transformers does.
    if not tied or (has_head and not only_head):
        yield from root.weight("output", head, *shape)


def norms(layer: Scope, model: Decoder, names: Mapping[str, str] = USUAL_NORMS) -> Tensors:
    for target, source in names.items():
        yield from layer.weight(target, source, model.width)


def attention(
    layer: Scope, model: Decoder, *, bias: bool, output_bias: bool = False, interleave: bool = False
) -> Tensors:
    for letter, rows in (("q", model.query_width), ("k", model.kv_width), ("v", model.kv_width)):
        names = (f"attn_{letter}", f"self_attn.{letter}_proj")
        for name, tensor in layer.weight(*names, rows, model.width, bias=bias):
            reorder = interleave and letter != "v"
            yield name, interleave_halves(tensor, model.head_size) if reorder else tensor
    shape = (model.width, model.query_width)
    yield from layer.weight("attn_output", "self_attn.o_proj", *shape, bias=output_bias)


def fused_ffn(
    layer: Scope, model: Decoder, up: str = "mlp.gate_up_proj", down: str = "mlp.down_proj"
) -> Tensors:
    yield from layer.weight("ffn_up", up, 2 * model.ffn_width, model.width)
    yield from layer.weight("ffn_down", down, model.width, model.ffn_width)


def gated_ffn(layer: Scope, model: Decoder, *, bias: bool = False) -> Tensors:
    yield from layer.weight("ffn_gate", "mlp.gate_proj", model.ffn_width, model.width, bias=bias)
    yield from layer.weight("ffn_up", "mlp.up_proj", model.ffn_width, model.width, bias=bias)
    yield from layer.weight("ffn_down", "mlp.down_proj", model.width, model.ffn_width, bias=bias)
