"""The form that every kind of tokenizer file is read into."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gguf import TokenType


class AddedToken(NamedTuple):
    """A token that is matched whole, before the text is split."""

    id: int
    text: str
    special: bool
    strips_spaces: bool = False

    @staticmethod
    def from_json(token: int | str, entry: dict[str, Any]) -> "AddedToken":
        strips = bool(entry.get("lstrip") or entry.get("rstrip"))
        return AddedToken(int(token), str(entry["content"]), bool(entry.get("special")), strips)


@dataclass(kw_only=True)
class VocabDraft:
    """What one tokenizer file says, before the checkpoint's other files are applied."""

    model: str
    tokens: dict[int, str]
    types: dict[int, TokenType] = field(default_factory=dict)
    """The types of the tokens that are not NORMAL."""
    scores: dict[int, float] = field(default_factory=dict)
    merges: list[str] = field(default_factory=list)
    added: list[AddedToken] = field(default_factory=list)
    roles: dict[str, int] = field(default_factory=dict)
    splitting: tuple[str, ...] | None = None
    """The steps that cut text into words, or None if the file does not hold them."""
    whole_words_first: bool = False
    """True if a word that is itself a token is taken whole, and not merged from its parts."""
    first_token: str | None = None
    last_token: str | None = None
    """The tokens that the tokenizer puts before and after any text."""
    add_space_prefix: bool = False
    nfc: bool = False
    normalises: bool = False
    """True if a SentencePiece model changes spaces or characters before it splits a text."""
