"""Rules that ask llama.cpp, since only it knows the keys and tensors of every architecture."""

from gguf import Keys

from ...native.trial import Refusal, refusal
from ...report import some_of
from ...storage.gguf.header import lay_out, stand_in, strings
from ..findings import CheckedModel, Fault, Faults, once, rule
from ..reference import lost_tensors
from .structure import AGAIN

# llama.cpp would refuse a file with one of these findings, and would only repeat it.
_ALREADY_REPORTED = (
    *("shard-missing", "tensor-invalid", "tensor-type-unknown"),
    *("vocabulary-size", "token-repeated", "token-types", "merges-missing"),
)


@once
def _refusal(model: CheckedModel) -> Refusal | None:
    if not model.is_model or model.has_unrepaired(*_ALREADY_REPORTED):
        return None
    metadata = model.metadata
    if (merge := model.first_merge) is not None:
        metadata[Keys.Tokenizer.MERGES] = strings([merge])  # all of them would be slow to load
    infos = lay_out((i.name, i.shape, i.type) for _, i in model.tensors.values())
    try:
        with stand_in(metadata, infos) as path:
            return refusal(path, vocab_only=not infos)
    except OSError as error:
        model.unchecked.append(f"whether llama.cpp loads it: {error.strerror} in TMPDIR.")
        return None


def _lost(model: CheckedModel) -> list[str]:
    layers = model.integer(Keys.LLM.BLOCK_COUNT) or 0
    if not (model.reference and model.tensors) or model.gap:
        return []
    return lost_tensors(model.reference.tensors, model.tensors, layers)


@rule("tensor-missing", "error", AGAIN)
def tensor_missing(model: CheckedModel) -> Faults:
    """A tensor that the architecture needs is not there. Only `--source` finds one that llama.cpp
    treats as optional, such as a bias or the output."""
    if lost := _lost(model):
        yield Fault(f"It lacks the source's {some_of(lost)}.")
    elif (refused := _refusal(model)) and refused.missing_tensor:
        declared = range(min(model.integer(Keys.LLM.BLOCK_COUNT) or 0, 1024))
        empty = [str(layer) for layer in declared if layer not in model.layers]
        more = f" It has nothing of layer {some_of(empty)}." if empty else ""
        yield Fault(f"It lacks {refused.missing_tensor}.{more}")


@rule("load-refused", "error", "Correct the key with `glmtool edit`, or convert it again.")
def load_refused(model: CheckedModel) -> Faults:
    """llama.cpp would refuse the file or abort on it, even after `repair`, as it does when
    `rope.dimension_count` is above the head size. It is a warning if the architecture is newer
    than glmtool's llama.cpp."""
    if not model.has_unrepaired("tensor-missing") and (refused := _refusal(model)):
        is_newer = refused.is_unknown_architecture and bool(model.architecture)
        if is_newer:
            model.unchecked.append("whether it has the keys and tensors of its architecture.")
        yield Fault(f"llama.cpp refuses it: {refused.cause[:300]}.", is_doubtful=is_newer)
