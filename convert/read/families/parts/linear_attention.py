"""Kimi delta attention, which keeps a state of fixed size instead of a cache."""

from dataclasses import dataclass, replace

import numpy as np
from gguf import Keys

from .....storage.gguf.header import Metadata
from .....storage.tensor import LazyTensor
from .blocks import Tensors, TensorScope
from .decoder import Decoder
from .transforms import exact

# The released config's nested keys, and transformers' flat ones that they override.
_FLAT_KEYS = {
    "num_heads": ("linear_num_heads", 64),
    "head_dim": ("linear_head_dim", 128),
    "short_conv_kernel_size": ("linear_conv_kernel_dim", 4),
    "gate_lower_bound": ("linear_lower_bound", -5.0),
}


@dataclass(frozen=True, kw_only=True)
class LinearAttention:
    """The sizes and settings of linear attention."""

    model: Decoder
    head_size: int
    kernel: int
    lower_bound: float | None

    def metadata(self) -> Metadata:
        metadata: Metadata = {Keys.SSM.CONV_KERNEL: self.kernel, Keys.KDA.HEAD_DIM: self.head_size}
        if self.lower_bound is not None:
            metadata["{arch}.kda.gate_lower_bound"] = self.lower_bound
        return metadata

    def tensors(self, layer: TensorScope) -> Tensors:
        width, heads, size = self.model.width, self.model.heads, self.head_size
        inner = heads * size
        for letter in "qkv":
            yield from layer.weight(f"attn_{letter}", f"self_attn.{letter}_proj", inner, width)
            yield from layer.named({f"ssm_conv1d_{letter}.weight": self._conv(layer, letter)})
        for gate in "fg":
            yield from layer.weight(f"ssm_{gate}_a", f"self_attn.{gate}_a_proj", size, width)
            yield from layer.weight(f"ssm_{gate}_b", f"self_attn.{gate}_b_proj", inner, size)
        log_rate = layer.take("self_attn.A_log", heads)
        yield from layer.named(
            {
                "ssm_a": log_rate.derive(lambda *rows: -np.exp(log_rate.read_float32(*rows))),
                "ssm_dt.bias": layer.take("self_attn.dt_bias", inner),
            }
        )
        yield from layer.weight("ssm_beta", "self_attn.b_proj", heads, width)
        yield from layer.weight("ssm_norm", "self_attn.o_norm", size)
        yield from layer.weight("attn_output", "self_attn.o_proj", width, inner)

    def _conv(self, layer: TensorScope, letter: str) -> LazyTensor:
        inner = self.model.heads * self.head_size
        shape = (inner, 1, self.kernel)
        if "self_attn.conv1d.weight" in layer:  # as transformers holds the three in memory
            fused = layer.take("self_attn.conv1d.weight", 3 * inner, 1, self.kernel)
            return exact(replace(fused.band("qkv".index(letter) * inner, inner), shape=shape))
        name = f"self_attn.{letter}_conv1d.weight"
        flat = len(layer.weights.shape(layer.source + name)) == 2
        return exact(replace(layer.take(name, *(shape[::2] if flat else shape)), shape=shape))


def read_linear_attention(model: Decoder) -> LinearAttention:
    """Read linear attention's settings, from the nested or the flat form of config."""
    flat = {key: model.config.values.get(*names) for key, names in _FLAT_KEYS.items()}
    settings = model.config.section("linear_attn_config").with_defaults(flat)
    if settings.integer("num_heads") != model.heads:
        raise settings.unsupported("num_heads", "llama.cpp needs it to equal num_attention_heads")
    bound = settings.get("gate_lower_bound")
    is_nested = model.config.get("linear_attn_config")
    if bound is None and is_nested and settings.flag("safe_gate", True):
        bound = _FLAT_KEYS["gate_lower_bound"][1]
    if bound is not None and not (type(bound) in (int, float) and -1e6 < bound < 0):
        raise settings.invalid("gate_lower_bound", "a negative number")
    return LinearAttention(
        model=model,
        head_size=settings.integer("head_dim"),
        kernel=settings.integer("short_conv_kernel_size"),
        lower_bound=None if bound is None else float(bound),
    )
