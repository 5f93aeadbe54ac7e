"""A checkpoint's vision tower as a GGUF of its own, which llama.cpp calls a projector."""

from dataclasses import replace

from gguf import Keys

from ...model.projector import PREFIX
from ...report import Reporter, UnsupportedError
from ...storage.gguf.header import Metadata
from ..content import ModelContent
from .checkpoint.checkpoint import Checkpoint
from .families import find_family
from .families.parts.family import VisionConfigs
from .model import text_config


def has_projector(checkpoint: Checkpoint) -> bool:
    """Tell whether a checkpoint has a vision tower. A fine-tune may have dropped its own."""
    config = checkpoint.config()
    family = find_family(config)
    if family.projector is None:
        return False
    weights = checkpoint.weights(text_config(config, family), family.ends, family.renames)
    return bool(weights.drop(family.projector.prefixes))


def read_projector(checkpoint: Checkpoint, model: ModelContent, reporter: Reporter) -> ModelContent:
    """Read the vision tower as a projector, which gets its name and licence from the `model`."""
    config = checkpoint.config()
    family = find_family(config)
    if (projector := family.projector) is None:
        raise UnsupportedError(
            f"{config.where} is of a model that reads only text.", "Leave out --mmproj."
        )
    if not (processor := checkpoint.image_processor()).values:
        reporter.notice(
            f"{processor.where} is absent, so images get transformers' default scaling."
        )
    configs = VisionConfigs(
        text=text_config(config, family),
        vision=config.section("vision_config").with_defaults(projector.defaults),
        processor=processor.with_defaults(projector.processor_defaults),
    )
    keys = projector.metadata(configs)
    weights = checkpoint.weights(configs.text, family.ends, family.renames)
    tensors = dict(projector.tensors(configs, weights))
    weights.require_all_used(projector.prefixes)
    general = {
        k: v
        for k, v in model.metadata.items()
        if k.startswith("general.") and ".sampling." not in k
    }
    metadata: Metadata = {
        **general,
        Keys.General.ARCHITECTURE: "clip",
        Keys.General.TYPE: "mmproj",
        **keys,
    }
    return replace(
        model,
        architecture="clip",
        metadata=metadata,
        tensors=tensors,
        file_name=lambda kind: PREFIX + model.file_name(kind),
        stop_tokens=(),
    )
