"""Rules that ask llama.cpp, since only it knows the keys and tensors of every architecture."""

from gguf import Keys

from ...model.stand_in import stand_in_for
from ...native.projector import why_unsupported
from ...native.trial import Refusal, refusal, try_projector
from ...report import GlmtoolError, SetupError, some_of
from ..findings import CheckedModel, Fault, Faults, once, rule
from ..reference import lost_tensors, wanted_in
from .structure import AGAIN

# llama.cpp would refuse a file with one of these findings, and would only repeat it.
_ALREADY_REPORTED = (
    *("shard-missing", "tensor-invalid", "tensor-type-unknown"),
    *("spelling", "tensors-foreign", "projector-keys"),
    *("vocabulary-size", "token-repeated", "token-types", "merges-missing"),
)


@once
def _refusal(model: CheckedModel) -> Refusal | None:
    if not model.is_model or model.has_unrepaired(*_ALREADY_REPORTED):
        return None
    try:
        with stand_in_for(model) as path:
            return refusal(path, vocab_only=not model.tensors, as_mtp=model.is_mtp_alone)
    except OSError as error:
        model.unchecked.append(f"whether llama.cpp loads it: {error.strerror} in TMPDIR.")
        return None


def _lost(model: CheckedModel) -> list[str]:
    layers = model.integer(Keys.LLM.BLOCK_COUNT) or 0
    if not (model.reference and model.tensors) or model.gap:
        return []
    return lost_tensors(wanted_in(model, model.reference.tensors), model.tensors, layers)


@rule("tensor-missing", "error", AGAIN)
def tensor_missing(model: CheckedModel) -> Faults:
    """A tensor that the architecture needs is not there. Only `--source` finds one that llama.cpp
    treats as optional, such as a bias or the output."""
    if lost := _lost(model):
        yield Fault(f"It lacks the source's {some_of(lost)}.")
    elif (refused := _refusal(model)) and refused.missing_tensor:
        first = model.trunk_layers if model.is_mtp_alone else 0
        declared = range(first, min(model.integer(Keys.LLM.BLOCK_COUNT) or 0, 1024))
        empty = [str(layer) for layer in declared if layer not in model.layers]
        more = f" It has nothing of layer {some_of(empty)}." if empty else ""
        yield Fault(f"It lacks {refused.missing_tensor}.{more}")


@rule("load-refused", "error", "Correct the key with `glmtool edit`, or convert it again.")
def load_refused(model: CheckedModel) -> Faults:
    """llama.cpp would refuse the file or abort on it, even after `repair`, as it does when
    `rope.dimension_count` is above the head size, or when it lacks the architecture."""
    if not model.has_unrepaired("tensor-missing") and (refused := _refusal(model)):
        if refused.is_unknown_architecture:
            model.unchecked.append("whether it has the keys and tensors of its architecture.")
        is_vocabulary = refused.is_unknown_architecture and not model.tensors
        yield Fault(f"llama.cpp refuses it: {refused.cause[:300]}.", is_doubtful=is_vocabulary)


@rule("projector-refused", "error", "Convert it again, with `glmtool convert --mmproj`.")
def projector_refused(model: CheckedModel) -> Faults:
    """llama.cpp would refuse a projector or abort on it, even after `repair`, or `chat` cannot run
    it, as with one for audio. It is the file that is checked, or the one that `--mmproj` names."""
    projector = model if model.is_projector else model.projector
    if not (projector and projector.is_projector) or model.has_unrepaired(*_ALREADY_REPORTED):
        return
    try:
        if projector is not model:  # no other rule has looked at its files
            projector.require_loadable()
        with stand_in_for(projector) as path:
            tried = try_projector(path)
    except (OSError, SetupError) as error:
        model.unchecked.append(f"whether llama.cpp loads {projector}: {error}")
    except GlmtoolError as error:
        yield Fault(error.cause)
    else:
        sees = bool(projector.value(Keys.Clip.HAS_VISION_ENCODER))
        if tried.refusal:
            yield Fault(f"llama.cpp refuses {projector}: {tried.refusal[:300]}.")
        elif cause := why_unsupported(sees=sees, attends_both_ways=tried.is_non_causal):
            yield Fault(f"glmtool cannot run {projector}: {cause}.")
