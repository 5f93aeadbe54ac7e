"""Find a checkpoint's family, and get from it the model's GGUF keys and tensors."""

from collections.abc import Callable
from dataclasses import dataclass

from ...options.convert import ContentOptions
from ...report import OptionError, Reporter
from ...storage.gguf.header import Metadata
from ...storage.tensor import LazyTensor
from .checkpoint.checkpoint import Checkpoint
from .checkpoint.config import Config
from .checkpoint.weights import PlaceholderWeights, Weights
from .families import find_family
from .families.parts import mtp
from .families.parts.family import Family


@dataclass(frozen=True, kw_only=True)
class CheckpointModel:
    """A checkpoint's keys and tensors, under their GGUF names."""

    architecture: str
    metadata: Metadata
    vocab_size: int
    appended_tokens: tuple[str, ...]
    tensors: dict[str, LazyTensor]
    tensor_names: Callable[[], list[str]]
    """Returns the names of the tensors that the config requires, without reading the weights."""


def read_model(
    checkpoint: Checkpoint, options: ContentOptions, reporter: Reporter
) -> CheckpointModel:
    """Find a checkpoint's family, and read its keys and lazy tensors under their GGUF names."""
    config = checkpoint.config()
    family = find_family(config)
    config = text_config(config, family)
    family.metadata(config)  # raises most refusals now, before any other file is read
    if family.add_version:
        config = family.add_version(
            config, checkpoint, options.chatglm_version or checkpoint.chatglm_version, reporter
        )
    elif options.chatglm_version is not None:
        raise OptionError(f"{config.where} is not ChatGLM's, so it takes no --chatglm-version.")

    # An adapter may have resized the vocabulary, which only its weights show.
    needs_weights = checkpoint.adapter or not options.vocab_only
    weights = checkpoint.weights(config, family.ends, family.renames) if needs_weights else None
    if weights is not None and checkpoint.adapter:
        config = _with_embedding_rows(config, family, weights)
    if family.has_mtp:
        config = mtp.add_count(config, weights, options.mtp, reporter)

    tensors = {}
    if weights is not None and not options.vocab_only:
        if family.projector and weights.drop(family.projector.prefixes) and not options.mmproj:
            reporter.notice("This model also sees. --mmproj writes the projector that images need.")
        tensors = dict(family.tensors(config, weights))
        weights.require_all_used()
    metadata = family.metadata(config)
    return CheckpointModel(
        architecture=family.architecture,
        metadata={key.format(arch=family.architecture): value for key, value in metadata.items()},
        vocab_size=config.integer(family.vocab_key),
        appended_tokens=family.appended_tokens(config),
        tensors=tensors,
        tensor_names=lambda: [name for name, _ in family.tensors(config, PlaceholderWeights())],
    )


def text_config(config: Config, family: Family) -> Config:
    """Return the text model's settings, with the family's defaults."""
    if family.projector:
        text = config.section("text_config")
        tied = any(part.flag("tie_word_embeddings", False) for part in (config, text))
        config = config.with_values({**text.values, "tie_word_embeddings": tied})
    return config.with_defaults(family.defaults)


def _with_embedding_rows(config: Config, family: Family, weights: Weights) -> Config:
    embedding = f"{family.ends[0]}.weight"
    rows = weights.shape(embedding)[:1] if embedding in weights else ()
    return config.with_values({family.vocab_key: rows[0]}) if rows else config
