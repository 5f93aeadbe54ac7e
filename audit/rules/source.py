"""The rule that the GGUF was made from the --source checkpoint. If not, no other rule uses it."""

from dataclasses import replace

from gguf import Keys, TokenType

from ...convert.pruning import read_pruning
from ...report import excerpt, some_of
from ...storage.gguf.header import as_typed
from ..findings import CheckedModel, Fault, Faults, rule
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
def source_mismatch(model: CheckedModel) -> Faults:
    """The source has another architecture, size or vocabulary, so nothing is compared with it."""
    if model.reference:
        reference = model.reference = _pruned_alike(model.reference, model)
        if differences := [*_other_model(model, reference), *_other_tokens(model, reference)]:
            model.reference = None
            model.unchecked.append("the file against the source, which is another model.")
            yield Fault(f"{reference.location} is another model: {some_of(differences)}.")
        else:
            model.unchecked += reference.unchecked


def _pruned_alike(reference: Reference, model: CheckedModel) -> Reference:
    """A file that says how it was pruned is expected to have fewer experts than its source."""
    pruning, key = read_pruning(model.metadata), model.key(Keys.LLM.EXPERT_COUNT)
    if not pruning or reference.mathematics.get(key) != pruning.original_experts:
        return reference
    return replace(reference, mathematics=reference.mathematics | {key: pruning.experts})


def _other_model(model: CheckedModel, reference: Reference) -> list[str]:
    if reference.architecture is None:
        config = reference.checkpoint.config()
        text = {**config.values, **config.section("text_config").values}
        width, size = text.get("hidden_size"), text.get("vocab_size")
        ours = model.integer(Keys.LLM.EMBEDDING_LENGTH) or width
        told = [f"its width is {excerpt(width)}, not {ours}"] if width not in (None, ours) else []
        is_other = isinstance(size, int) and not 0.9 * size <= model.rows <= 1.1 * size
        return told + [f"it has {size} tokens, not {model.rows}"] * is_other
    if reference.architecture != model.architecture:
        return [f"it is {reference.architecture}, not {excerpt(model.architecture)}"]
    wanted = {key: as_typed(value).value for key, value in reference.mathematics.items()}
    blocks, mtp = map(model.key, (Keys.LLM.BLOCK_COUNT, Keys.LLM.NEXTN_PREDICT_LAYERS))
    pairs = {key: (wanted.get(key), model.integer(key)) for key in map(model.key, SHAPE_KEYS)}
    if count := model.integer(blocks):
        layers = wanted[blocks] - wanted.get(mtp, 0)
        pairs["the number of layers"] = layers, count - (model.integer(mtp) or 0)
    return [
        f"{name} is {theirs}, not {ours}"
        for name, (theirs, ours) in pairs.items()
        if None not in (theirs, ours) and theirs != ours
    ]


def _other_tokens(model: CheckedModel, reference: Reference) -> list[str]:
    if (vocab := reference.vocab) is None:
        return []
    rows = zip(vocab.tokens, model.vocab.tokens, vocab.types, strict=False)
    renamed = sum(theirs != ours for theirs, ours, kind in rows if kind == TokenType.NORMAL)
    return [f"{renamed:,} tokens differ"] if renamed > _MOST_RENAMED * len(vocab.tokens) else []
