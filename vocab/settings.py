"""The files beside a tokenizer that add tokens to it and give them roles."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..report import InputError
from ..storage.source import Source
from .draft import AddedToken
from .vocab import ROLE_KEYS

CONFIG_FILE = "tokenizer_config.json"
_ROLES_FILE = "special_tokens_map.json"
_ADDED_FILE = "added_tokens.json"


@dataclass(frozen=True)
class TokenizerSettings:
    """What tokenizer_config.json and the two older files beside it say."""

    config: dict[str, Any]
    added: list[AddedToken]
    roles: dict[str, str]
    special: set[str]
    """Spellings that are control tokens, however their own entry describes them."""

    def over(self, other: "TokenizerSettings") -> "TokenizerSettings":
        """Combine the two. Where they disagree, this one wins."""
        return TokenizerSettings(
            other.config | self.config,
            other.added + self.added,
            other.roles | self.roles,
            other.special | self.special,
        )


def read_settings(source: Source) -> TokenizerSettings:
    """Read the added tokens and the roles from the files beside a tokenizer."""
    config = source.read_json(CONFIG_FILE)
    with expecting_layout(source.describe(CONFIG_FILE)):
        entries = config.get("added_tokens_decoder") or {}
        added = [AddedToken.from_json(token, entry) for token, entry in entries.items()]
        roles, special = _named_tokens(config)
    # As in transformers, the two older files yield to a config that has the newer key.
    if "added_tokens_decoder" not in config:
        with expecting_layout(source.describe(_ADDED_FILE)):
            older = source.read_json(_ADDED_FILE).items()
            added = [AddedToken(int(token), text, special=False) for text, token in older]
    with expecting_layout(source.describe(_ROLES_FILE)):
        older_roles, older_special = _named_tokens(source.read_json(_ROLES_FILE))
    roles = older_roles | roles if "added_tokens_decoder" in config else roles | older_roles
    return TokenizerSettings(config, added, roles, special | older_special | set(roles.values()))


def _named_tokens(document: dict[str, Any]) -> tuple[dict[str, str], set[str]]:
    roles = {role: _spelling(document[role]) for role in ROLE_KEYS if document.get(role)}
    special = set()
    for key in ("additional_special_tokens", "extra_special_tokens"):
        entries = document.get(key) or []
        special |= set(map(_spelling, entries.values() if isinstance(entries, dict) else entries))
    return roles, special


def _spelling(entry: Any) -> str:
    return entry if isinstance(entry, str) else str(entry["content"])


@contextmanager
def expecting_layout(where: str) -> Iterator[None]:
    """Name the file when valid JSON is not laid out as transformers writes it."""
    try:
        yield
    except (AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        raise InputError(
            f"{where} is not laid out as transformers writes it ({error!r}).",
            "Save the tokenizer again.",
        ) from error
