"""A checkpoint's vision tower as a GGUF of its own, which llama.cpp calls a projector."""

from dataclasses import replace
from pathlib import Path

from gguf import Keys

from ...model.projector import PREFIX
from ...options.output import UNSPLIT, WriteOptions
from ...quant.mix import Mix
from ...report import Reporter, UnsupportedError
from ...storage.gguf.header import Metadata
from ..content import ModelContent
from ..write.plan import Plan, make_plan, plan_copy
from .checkpoint.checkpoint import Checkpoint
from .families import find_family
from .families.parts.family import VisionConfigs
from .model import text_config


def has_projector(checkpoint: Checkpoint) -> bool:
    """False too for a fine-tune that has kept its class and dropped its tower."""
    config = checkpoint.config()
    family = find_family(config)
    if family.projector is None:
        return False
    weights = checkpoint.weights(text_config(config, family), family.ends, family.renames)
    return bool(weights.drop(family.projector.prefixes))


def read_projector(checkpoint: Checkpoint, model: ModelContent, reporter: Reporter) -> ModelContent:
    """It gets its name and its licence from the `model`."""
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


def plan_projector(content: ModelContent, mixes: list[Mix], reporter: Reporter) -> Plan:
    """It is small, and sensitive. So it has the first float type that is asked for, or its own."""
    if content.stored_types:
        return plan_copy(content, UNSPLIT)
    return make_plan(content, [mix for mix in mixes if mix.type.as_float is not None][:1], reporter)


def beside(model: Path, write: WriteOptions) -> WriteOptions:
    """Return the options that put one whole file in the model's folder."""
    whole = {"shards": UNSPLIT, "resume": write.resumes, "part": None, "cluster": None}
    return replace(write, output=f"{model.parent}/", **whole)
