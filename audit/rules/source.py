"""Whether the checkpoint is this file's at all. If not, nothing is taken from it."""

from gguf import Keys, TokenType

from ...report import excerpt, some_of
from ...storage.gguf.header import as_typed
from ..findings import Fault, Faults, Subject, rule
from ..reference import Reference

# The tensors' shapes follow from these, so a file that differs in one is another model.
SHAPE_KEYS = (
    Keys.LLM.EMBEDDING_LENGTH,
    Keys.LLM.FEED_FORWARD_LENGTH,
    Keys.LLM.EXPERT_COUNT,
    Keys.LLM.EXPERT_FEED_FORWARD_LENGTH,
)
_MOST_RENAMED = 0.01


@rule("source-mismatch", "error", "Name the checkpoint that this file was made from.")
def source_mismatch(subject: Subject) -> Faults:
    """The source has another architecture, size or vocabulary, so nothing is compared with it."""
    if reference := subject.reference:
        if differences := [*_other_model(subject, reference), *_other_tokens(subject, reference)]:
            subject.reference = None
            subject.unchecked.append("the file against the source, which is another model.")
            yield Fault(f"{reference.location} is another model: {some_of(differences)}.")
        else:
            subject.unchecked += reference.unchecked


def _other_model(subject: Subject, reference: Reference) -> list[str]:
    if reference.architecture is None:
        config = reference.checkpoint.config()
        text = {**config.values, **config.section("text_config").values}
        width, size = text.get("hidden_size"), text.get("vocab_size")
        ours = subject.integer(Keys.LLM.EMBEDDING_LENGTH) or width
        told = [f"its width is {excerpt(width)}, not {ours}"] if width not in (None, ours) else []
        is_other = isinstance(size, int) and not 0.9 * size <= subject.rows <= 1.1 * size
        return told + [f"it has {size} tokens, not {subject.rows}"] * is_other
    if reference.architecture != subject.architecture:
        return [f"it is {reference.architecture}, not {excerpt(subject.architecture)}"]
    wanted = {key: as_typed(value).value for key, value in reference.mathematics.items()}
    blocks, mtp = map(subject.key, (Keys.LLM.BLOCK_COUNT, Keys.LLM.NEXTN_PREDICT_LAYERS))
    pairs = {key: (wanted.get(key), subject.integer(key)) for key in map(subject.key, SHAPE_KEYS)}
    if count := subject.integer(blocks):
        layers = wanted[blocks] - wanted.get(mtp, 0)
        pairs["the number of layers"] = layers, count - (subject.integer(mtp) or 0)
    return [
        f"{name} is {theirs}, not {ours}"
        for name, (theirs, ours) in pairs.items()
        if None not in (theirs, ours) and theirs != ours
    ]


def _other_tokens(subject: Subject, reference: Reference) -> list[str]:
    if (vocab := reference.vocab) is None:
        return []
    rows = zip(vocab.tokens, subject.vocab.tokens, vocab.types, strict=False)
    renamed = sum(theirs != ours for theirs, ours, kind in rows if kind == TokenType.NORMAL)
    return [f"{renamed:,} tokens differ"] if renamed > _MOST_RENAMED * len(vocab.tokens) else []


RULES = (source_mismatch,)
