"""Find the tokens with which a model fills in the middle of a text."""

from dataclasses import dataclass

from gguf import Keys

from ..eog.upstream import FILL_IN_THE_MIDDLE
from .model_file import ModelFile

CODEGEEX_MARKERS = ("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>")
_KEYS = Keys.Tokenizer
# As llama.cpp does, take each token from its key or its older key, or else by its spelling.
_SPELLINGS = {
    (_KEYS.FIM_PRE_ID, _KEYS.PREFIX_ID): (
        *("<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>"),
        *("<|code_prefix|>", "<|prefix|>", "<|plamo:fim_prefix|>"),
    ),
    (_KEYS.FIM_SUF_ID, _KEYS.SUFFIX_ID): (
        *("<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>"),
        *("<|code_suffix|>", "<|suffix|>", "<|plamo:fim_suffix|>"),
    ),
    (_KEYS.FIM_MID_ID, _KEYS.MIDDLE_ID): (
        *("<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>"),
        *("<|code_middle|>", "<|middle|>", "<|plamo:fim_middle|>"),
    ),
    **{(key,): FILL_IN_THE_MIDDLE[key] for key in (_KEYS.FIM_REP_ID, _KEYS.FIM_SEP_ID)},
}


@dataclass(frozen=True)
class InfillMarkers:
    """A model's markers for filling in the middle. Only CodeGeeX4's may be text and no token."""

    prefix: int | str
    suffix: int | str
    middle: int | str
    repository: int | None = None
    file: int | None = None
    is_codegeex: bool = False
    """True if they stand inside a user's message, with the suffix first."""

    @property
    def tokens(self) -> list[int]:
        markers = (self.prefix, self.suffix, self.middle, self.repository, self.file)
        return [marker for marker in markers if isinstance(marker, int)]


def infill_markers(model: ModelFile) -> InfillMarkers | None:
    """Return a model's markers, or None if it has not learnt to fill in the middle."""
    vocab, header = model.vocab, model.header
    described = (header.get(key, str) or "" for key in (Keys.General.NAME, _KEYS.CHAT_TEMPLATE))
    if "codegeex" in "".join(described).lower() and {"<|user|>", "<|assistant|>"} <= {*vocab.added}:
        prefix, suffix, middle = (vocab.added.get(text, text) for text in CODEGEEX_MARKERS)
        return InfillMarkers(prefix, suffix, middle, is_codegeex=True)
    wanted = {text for spellings in _SPELLINGS.values() for text in spellings}
    spelled = {text: token for token, text in enumerate(vocab.tokens) if text in wanted}

    def find(keys: tuple[str, ...], spellings: tuple[str, ...]) -> int | None:
        found = (*(header.get(key, int) for key in keys), *map(spelled.get, spellings))
        return next((n for n in found if n is not None and 0 <= n < len(vocab.tokens)), None)

    prefix, suffix, middle, repository, file = (find(*row) for row in _SPELLINGS.items())
    if prefix is None or suffix is None or middle is None:
        return None
    return InfillMarkers(prefix, suffix, middle, repository, file)
