"""What only llama.cpp knows: the keys and tensors that each architecture needs."""

import re

from gguf import Keys

from ...native.trial import refusal
from ...report import some_of
from ...storage.header import lay_out, stand_in, strings
from ...storage.shards import LAYOUT_KEYS
from ..findings import Fault, Faults, Subject, rule
from .structure import AGAIN

_MISSING = re.compile(r"(?:missing )?tensor '(.*)'(?: not found)?$")
_SAID_ALREADY = (
    *("shard-missing", "tensor-invalid", "tensor-type-unknown", "tensor-missing"),
    *("vocabulary-size", "token-repeated", "token-types", "merges-missing"),
)


def _refusal(subject: Subject) -> str | None:
    if not subject.is_model or subject.is_stuck_on(*_SAID_ALREADY):
        return None
    if subject.refusal is None:
        metadata = {k: v for k, v in subject.header.metadata.items() if k not in LAYOUT_KEYS}
        if merges := subject.header.get_list(Keys.Tokenizer.MERGES, str):
            metadata[Keys.Tokenizer.MERGES] = strings(merges[:1])  # they take longest to load
        tensors = subject.files.tensors.values()
        infos = lay_out((info.name, info.shape, info.type) for _, info in tensors)
        try:
            with stand_in(metadata, infos) as path:
                subject.refusal = refusal(path, vocab_only=not infos) or ""
        except OSError as error:
            subject.unchecked.append(f"whether llama.cpp loads it: {error.strerror} in TMPDIR.")
            subject.refusal = ""
    return subject.refusal


@rule("tensor-missing", "error", AGAIN)
def tensor_missing(subject: Subject) -> Faults:
    """A tensor that the architecture needs is not there."""
    if found := _MISSING.search(_refusal(subject) or ""):
        declared = range(min(subject.integer(Keys.LLM.BLOCK_COUNT) or 0, 1024))
        empty = [str(layer) for layer in declared if layer not in subject.layers]
        more = f" It has nothing of layer {some_of(empty)}." if empty else ""
        yield Fault(f"It lacks {found[1]}.{more}")


@rule("load-refused", "error", "Correct the key with `glmtool edit`, or convert it again.")
def load_refused(subject: Subject) -> Faults:
    """llama.cpp would not load the file, even after `repair`. It is a warning if the architecture
    is newer than glmtool's llama.cpp."""
    if cause := _refusal(subject):
        is_newer = "unknown model architecture" in cause and bool(subject.architecture)
        if is_newer:
            subject.unchecked.append("whether it has the keys and tensors of its architecture.")
        yield Fault(f"llama.cpp refuses it: {cause[:300].rstrip('.')}.", is_doubtful=is_newer)


RULES = (tensor_missing, load_refused)
