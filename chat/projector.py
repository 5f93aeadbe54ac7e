"""Decide which projector a chat gets, if any, and load it."""

from contextlib import ExitStack, closing
from typing import NamedTuple

from ..engine.stored import file_identity
from ..engine.vision import Vision
from ..library.resolve import fetch_gguf
from ..model.model_file import ModelFile, open_whole_model
from ..model.projector import lacks_rope_sections, misfit, projectors_of
from ..model.trying import projector_memory
from ..native.context import Context
from ..native.projector import Projector, mtmd
from ..options.running import ChatOptions
from ..report import GlmtoolError, MismatchError, Reporter


class ChosenProjector(NamedTuple):
    """A projector that fits. One that was only found is left out if it does not load."""

    file: ModelFile
    memory: int
    """The bytes of its weights and buffers."""
    is_required: bool


def choose_projector(
    model: ModelFile, options: ChatOptions, reporter: Reporter
) -> ChosenProjector | None:
    """Return the projector that is named, or else the first one found that fits the model."""
    if options.mmproj:
        named = open_whole_model(fetch_gguf(options.mmproj, reporter))
        return ChosenProjector(named, _memory(model, named, options), is_required=True)
    for found in projectors_of(model) if options.vision else ():
        try:
            return ChosenProjector(found, _memory(model, found, options), is_required=False)
        except GlmtoolError as error:
            reporter.warning(f"{found.path.name} is not used. {error}")
    return None


def load_vision(
    chosen: ChosenProjector,
    context: Context,
    options: ChatOptions,
    stack: ExitStack,
    reporter: Reporter,
) -> Vision | None:
    """Load the projector, or return None if an optional one fails.

    `stack` is given whatever must be closed.
    """
    try:
        file, rows = chosen.file, options.image_max_tokens
        projector = Projector(file.path, context.model, context.threads, rows, file.overlay)
    except GlmtoolError as error:
        if chosen.is_required:
            raise
        reporter.warning(f"Images are off. {error}")
        return None
    identity = f"{file_identity(chosen.file)} {options.image_max_tokens}"
    return Vision(stack.enter_context(closing(projector)), identity)


def _memory(model: ModelFile, projector: ModelFile, options: ChatOptions) -> int:
    """Return what the projector takes, or refuse one that the model cannot use."""
    projector.require_loadable()
    if cause := misfit(model, projector):
        raise MismatchError(f"{projector} does not fit {model}: {cause}.")
    if lacks_rope_sections(model):
        raise MismatchError(
            f"{model} has no rope sections, so it cannot read images.",
            "If it is a vision model, `glmtool check` says how to repair it.",
        )
    mtmd()
    return projector_memory(projector, options.image_max_tokens)
