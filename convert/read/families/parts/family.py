"""Everything that a family declares, for `convert` and for `check`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .....model.model_file import ModelFile
from .....report import Reporter
from .....storage.gguf.header import Metadata
from .....storage.tensor import computed
from ...checkpoint.checkpoint import Checkpoint
from ...checkpoint.config import Config
from ...checkpoint.weights import Weights
from . import mtp
from .blocks import Tensors, TensorScope, layers
from .decoder import Decoder, read_decoder


class VisionConfigs(NamedTuple):
    """The settings that a projector is made from."""

    text: Config
    vision: Config
    processor: Config
    """How an image is scaled and normalised."""


@dataclass(frozen=True, kw_only=True)
class ProjectorFamily:
    """How to convert a family's vision tower, and the layers that lead from it into the model."""

    prefixes: tuple[str, ...]
    """Its tensors' names begin with one of these."""
    defaults: Mapping[str, Any]
    processor_defaults: Mapping[str, Any]
    metadata: Callable[[VisionConfigs], Metadata]
    tensors: Callable[[VisionConfigs, Weights], Tensors]


@dataclass(frozen=True, kw_only=True)
class Family:
    """Models that share a layout: how to convert one, and what a right GGUF of one looks like."""

    classes: tuple[str, ...]
    """The class names that the config may give in `architectures`."""
    model_type: str
    """The config's `model_type`, which is used when it has no `architectures`."""
    architecture: str
    """llama.cpp's name for the architecture. Several families may share one."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What transformers assumes for absent config keys. Leave out the tensors' sizes."""
    decoder: Callable[[Config], Decoder] = read_decoder
    """Reads the model's sizes from its config, and refuses what llama.cpp cannot compute."""
    keys: Callable[[Decoder], Metadata] = Decoder.metadata
    """Returns the GGUF keys, with `{arch}` still in their names."""
    layer: Callable[[TensorScope, Decoder], Tensors]
    """Yields one layer's tensors."""
    layers_name: str = "model.layers"
    norm_name: str = "model.norm"
    ends: tuple[str, str] = ("model.embed_tokens", "lm_head")
    """The checkpoint's names for the embedding and the output head."""
    can_tie: bool = True
    """False if llama.cpp needs the head written out, also when it is the embedding."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """Regular expressions and replacements, for tensors that some tools save under other names."""
    vocab_key: str = "vocab_size"
    has_mtp: bool = False
    """True if layers for multi-token prediction may follow the last layer."""
    projector: ProjectorFamily | None = None
    """For a model that sees. The text model's settings are then in `text_config`."""
    add_version: Callable[[Config, Checkpoint, int | None, Reporter], Config] | None = None
    """For releases that share a config: adds which one this is. The user may have stated it."""
    appended_tokens: Callable[[Config], tuple[str, ...]] = lambda config: ()
    """Returns the tokens that the checkpoint's own code appends to a SentencePiece model."""

    # `check` uses the rest. It judges a GGUF by all the families that have its architecture.
    is_glm: bool = False
    has_half_rope: Callable[[ModelFile], bool] = lambda file: False
    """Returns True if rope must cover only half of each head's dimensions in this file."""
    assumed_keys: Callable[[ModelFile], Mapping[str, Any]] = lambda file: {}
    """Returns llama.cpp's defaults for absent keys, where this architecture has its own.
    A key maps to None if llama.cpp guesses its value, so that a file must state it."""
    wrong_context: Callable[[ModelFile], str | None] = lambda file: None
    """Returns the evidence, if another converter seems to have written a wrong context length."""

    def metadata(self, config: Config) -> Metadata:
        """Return the GGUF keys for a config, with `{arch}` still in their names."""
        return self.keys(self.decoder(config))

    def tensors(self, config: Config, weights: Weights) -> Tensors:
        """Yield the embedding, the last norm and the head, and then each layer's tensors."""
        model, root = self.decoder(config), TensorScope(weights, "", "")
        embedding, head = self.ends
        if config.flag("tie_word_embeddings", False):
            # Saving a tied pair keeps either name. If both were saved, transformers uses both.
            saved = [name for name in self.ends if f"{name}.weight" in weights] or [embedding]
            embedding, head = saved[0], saved[-1]
        yield from root.weight("token_embd", embedding, model.vocab_size, model.width)
        yield from root.weight("output_norm", self.norm_name, model.width)
        if head != embedding or not self.can_tie:
            yield from root.weight("output", head, model.vocab_size, model.width)
        if model.rope.divisors is not None:
            yield "rope_freqs.weight", computed("rope_scaling", model.rope.divisors)
        for layer in layers(weights, model.layers + model.mtp_layers, self.layers_name, "blk"):
            yield from self.layer(layer, model)
            yield from mtp.tensors(layer, model)
