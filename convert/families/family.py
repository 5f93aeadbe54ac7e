"""What a family must say."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...storage.header import Metadata
from ..checkpoint.config import Config
from ..checkpoint.tensor import LazyTensor
from ..checkpoint.weights import Weights

Tensors = Iterator[tuple[str, LazyTensor]]
"""Each under its GGUF name, in the order that they are written."""


@dataclass(frozen=True, kw_only=True)
class Family:
    classes: tuple[str, ...]
    """As in the config's `architectures`."""
    model_type: str
    """What decides when the config has no `architectures`."""
    architecture: str
    """llama.cpp's name."""
    metadata: Callable[[Config], Metadata]
    """Keys with `{arch}` still in them."""
    tensors: Callable[[Config, Weights], Tensors]
