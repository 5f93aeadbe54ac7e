"""A model as a GGUF would hold it, before its tensors' types are chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gguf import GGMLQuantizationType

from ..eog import StopToken
from ..storage.header import Metadata
from ..storage.source import Source
from .checkpoint.tensor import LazyTensor


@dataclass(frozen=True, kw_only=True)
class Content:
    architecture: str
    metadata: Metadata
    tensors: dict[str, LazyTensor]
    file_name: Callable[[str | None], str]
    """The usual one, for a type's name."""
    stop_tokens: Sequence[StopToken] = ()
    files: Sequence[tuple[Source, str]] = ()
    """What must be on this machine before the tensors are read."""
    stored_types: dict[str, GGMLQuantizationType] | None = None
    """Of a GGUF. None for a checkpoint, whose tensors are widened or not as the output needs."""

    @property
    def parameters(self) -> int:
        return sum(tensor.weights for tensor in self.tensors.values())
