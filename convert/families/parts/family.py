"""What a family must say."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ....storage.gguf.header import Metadata
from ....storage.tensor import LazyTensor
from ...checkpoint.config import Config
from ...checkpoint.weights import Weights

Tensors = Iterator[tuple[str, LazyTensor]]
"""Each under its GGUF name, in the order that they are written."""

USUAL_ENDS = ("model.embed_tokens", "lm_head")


@dataclass(frozen=True, kw_only=True)
class Family:
    classes: tuple[str, ...]
    """As in the config's `architectures`."""
    model_type: str
    """What decides when the config has no `architectures`."""
    architecture: str
    """llama.cpp's name."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What transformers assumes for an absent key. A size that shapes confirm needs none."""
    metadata: Callable[[Config], Metadata]
    """Keys with `{arch}` still in them."""
    tensors: Callable[[Config, Weights], Tensors]
    ends: tuple[str, str] = USUAL_ENDS
    """The names of the embedding and the head."""
    vocab_key: str = "vocab_size"
    has_mtp: bool = False
    """Layers for multi-token prediction may follow the last one."""
    has_vision: bool = False
    is_glm: bool = False
