"""A model as a GGUF would hold it, before its tensors' types are chosen."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from gguf import GGMLQuantizationType

from ..eog import StopToken
from ..measure.coverage import EMBEDDINGS, OUTPUT
from ..storage.disk.input import LocalFile, sample_of
from ..storage.gguf.header import Metadata, layer_of
from ..storage.tensor import LazyTensor


@dataclass(frozen=True, kw_only=True)
class ModelContent:
    """A model's metadata and lazy tensors, read from a checkpoint or a GGUF."""

    architecture: str
    metadata: Metadata
    tensors: dict[str, LazyTensor]
    file_name: Callable[[str | None], str]
    """Gives the conventional file name for a type's name."""
    stop_tokens: Sequence[StopToken] = ()
    fingerprint: str
    """A text that changes when the source's commit does, or its files' sizes or times.

    Resuming trusts it, so a step that changes the weights must add its own settings to it.
    """
    source_files: Sequence[LocalFile]
    """The source's own files, unless a commit on the Hub stands for them."""
    inputs: Sequence[LocalFile]
    """The files on this machine that it is read from."""
    stored_types: dict[str, GGMLQuantizationType] | None = None
    """Each tensor's type in the source GGUF. None if the source is a checkpoint."""
    gguf: Path | None = None
    """A GGUF that is run in place of this content. A step that changes the content clears it."""

    def also_reading(self, paths: Iterable[Path]) -> Self:
        """Count these files among its inputs too, so that no output replaces them."""
        return replace(self, inputs=[*self.inputs, *map(LocalFile, paths)])

    @cached_property
    def sample(self) -> str:
        """A hash that tells the source from another with the same `fingerprint`."""
        return sample_of(self.source_files)

    @property
    def parameters(self) -> int:
        return sum(tensor.weights for tensor in self.tensors.values())

    @property
    def head(self) -> str:
        """The name of the tensor that gives the logits."""
        return OUTPUT if OUTPUT in self.tensors else EMBEDDINGS[0]

    @cached_property
    def mtp_layers(self) -> set[int | None]:
        """The layers for multi-token prediction, which calibration never runs."""
        return {layer_of(name) for name in self.tensors if ".nextn." in name}

    @property
    def is_mtp_alone(self) -> bool:
        return bool(self.mtp_layers) and set(map(layer_of, self.tensors)) <= {
            None,
            *self.mtp_layers,
        }
