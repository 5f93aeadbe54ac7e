"""What only llama.cpp knows: the keys and tensors that each architecture needs."""

import re

from gguf import Keys

from ...native.trial import refusal
from ...report import some_of
from ...storage.gguf.header import lay_out, stand_in, strings
from ..findings import Fault, Faults, Subject, once, rule
from ..reference import lost_tensors
from .structure import AGAIN

_MISSING = re.compile(r"(?:missing )?tensor '(.*)'(?: not found)?$")
_SAID_ALREADY = (
    *("shard-missing", "tensor-invalid", "tensor-type-unknown"),
    *("vocabulary-size", "token-repeated", "token-types", "merges-missing"),
)


@once
def _refusal(subject: Subject) -> str | None:
    if not subject.is_model or subject.is_stuck_on(*_SAID_ALREADY):
        return None
    metadata = subject.metadata
    if (merge := subject.first_merge) is not None:
        metadata[Keys.Tokenizer.MERGES] = strings([merge])  # they take longest to load
    infos = lay_out((i.name, i.shape, i.type) for _, i in subject.tensors.values())
    try:
        with stand_in(metadata, infos) as path:
            return refusal(path, vocab_only=not infos)
    except OSError as error:
        subject.unchecked.append(f"whether llama.cpp loads it: {error.strerror} in TMPDIR.")
        return None


def _lost(subject: Subject) -> list[str]:
    layers = subject.integer(Keys.LLM.BLOCK_COUNT) or 0
    if not (subject.reference and subject.tensors) or subject.gap:
        return []
    return lost_tensors(subject.reference.tensors, subject.tensors, layers)


@rule("tensor-missing", "error", AGAIN)
def tensor_missing(subject: Subject) -> Faults:
    """A tensor that the architecture needs is not there. Only `--source` finds one that llama.cpp
    does without, such as a bias or the output."""
    if lost := _lost(subject):
        yield Fault(f"It lacks the source's {some_of(lost)}.")
    elif found := _MISSING.search(_refusal(subject) or ""):
        declared = range(min(subject.integer(Keys.LLM.BLOCK_COUNT) or 0, 1024))
        empty = [str(layer) for layer in declared if layer not in subject.layers]
        more = f" It has nothing of layer {some_of(empty)}." if empty else ""
        yield Fault(f"It lacks {found[1]}.{more}")


@rule("load-refused", "error", "Correct the key with `glmtool edit`, or convert it again.")
def load_refused(subject: Subject) -> Faults:
    """llama.cpp would not load the file, even after `repair`. It is a warning if the architecture
    is newer than glmtool's llama.cpp."""
    if not subject.is_stuck_on("tensor-missing") and (cause := _refusal(subject)):
        is_newer = "unknown model architecture" in cause and bool(subject.architecture)
        if is_newer:
            subject.unchecked.append("whether it has the keys and tensors of its architecture.")
        yield Fault(f"llama.cpp refuses it: {cause[:300].rstrip('.')}.", is_doubtful=is_newer)


RULES = (tensor_missing, load_refused)
