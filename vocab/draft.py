"""What one tokenizer file says, before the checkpoint's other files are applied."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gguf import TokenType


class AddedToken(NamedTuple):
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
    model: str
    tokens: dict[int, str]
    types: dict[int, TokenType] = field(default_factory=dict)
    """Only those that are not NORMAL."""
    scores: dict[int, float] = field(default_factory=dict)
    merges: list[str] = field(default_factory=list)
    added: list[AddedToken] = field(default_factory=list)
    roles: dict[str, int] = field(default_factory=dict)
    splitting: tuple[str, ...] | None = None
    """The steps that cut text into words, or None if the file does not hold them."""
    whole_words_first: bool = False
    """A word that is a token is never merged from its parts."""
    first_token: str | None = None
    last_token: str | None = None
    """What the tokenizer puts around any text."""
    add_space_prefix: bool = False
    nfc: bool = False
