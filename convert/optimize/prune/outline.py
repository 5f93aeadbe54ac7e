"""What is known of a pruned model before the whole one has run: its sizes, and its name."""

from dataclasses import replace

from gguf import GGMLQuantizationType

from ....measure.coverage import match_imatrix
from ....native.trial import refusal
from ....report import MismatchError, OptionError, UnsupportedError
from ....storage.gguf.header import Metadata, lay_out, stand_in
from ...content import ModelContent
from ...pruning import Pruning, how_to_repeat, read_pruning, recorded_keys
from ...request import ConversionRequest, Outline
from .experts import ExpertLayout, read_layout
from .naming import label_of_text
from .slicing import pruned_content, shortened_imatrix


def outline_pruning(whole: ModelContent, request: ConversionRequest) -> Outline:
    """Refuse a pruning that cannot work, and return what to plan with.

    An imatrix from an earlier pruning of this model lists the experts, so nothing is left to run.
    """
    layout, imatrix = read_layout(whole), request.imatrix
    if imatrix and (keys := recorded_keys(imatrix, layout.count)):
        return _repeated(whole, request, layout, keys)
    if whole.is_mtp_alone:
        raise OptionError(
            "An MTP layer cannot run alone, so its experts cannot be scored.",
            "Prune the whole model, which has that layer too.",
        )
    layout.require_removable(removed := request.removed_experts or 0)
    if not removed:
        return Outline(whole, imatrix, request)
    if imatrix:
        match_imatrix(imatrix, whole.tensors)
    content = pruned_content(whole, pruning := placeholder(layout, removed, request))
    _require_loadable(content, whole)
    return Outline(content, imatrix and shortened_imatrix(imatrix, pruning), request)


def placeholder(layout: ExpertLayout, removed: int, request: ConversionRequest) -> Pruning:
    """Return a record that keeps the right number of experts, but not the right ones."""
    experts = layout.count - removed
    return Pruning(
        original_experts=layout.count,
        experts=experts,
        dataset="",
        label=label_of_text(next(iter(request.search.calibrate), None)),
        kept=dict.fromkeys(layout.layers, tuple(range(experts))),
    )


def _repeated(
    whole: ModelContent, request: ConversionRequest, layout: ExpertLayout, keys: Metadata
) -> Outline:
    pruning, imatrix = read_pruning(keys), request.imatrix
    assert pruning and imatrix
    if request.removed_experts != pruning.removed:
        raise OptionError(*how_to_repeat(pruning, imatrix))
    layout.require_removable(pruning.removed)
    if lacking := [layer for layer in layout.layers if layer not in pruning.kept]:
        raise MismatchError(
            f"{imatrix.file} does not say which experts layer {lacking[0]} keeps.",
            "Give the same model and --no-mtp as when it was made, or leave that imatrix out.",
        )
    others = {key: value for key, value in keys.items() if key not in pruning.metadata()}
    pruning = replace(pruning, kept={layer: pruning.kept[layer] for layer in layout.layers})
    content = pruned_content(whole, pruning, others)
    match_imatrix(imatrix, content.tensors)
    request = replace(request, search=replace(request.search, prune_experts=None))
    return Outline(content, imatrix, request, pruning)


def _require_loadable(content: ModelContent, whole: ModelContent) -> None:
    """A GGUF may be of an architecture that has other tensors for each expert than we know."""
    if whole.stored_types is None:
        return
    shapes = ((n, tensor.shape, GGMLQuantizationType.F32) for n, tensor in content.tensors.items())
    with stand_in(content.metadata, lay_out(shapes)) as path:
        refused = refusal(path, vocab_only=False)
    if refused:
        raise UnsupportedError(
            f"llama.cpp could not load this {content.architecture} model once it is pruned: "
            f"{refused.cause}.",
            "Leave out --prune-experts.",
        )
