"""The YAML at the top of a model card."""

import re
from typing import Any

import yaml

from ....report import GlmtoolError, NeedsOptionError, NotFoundError, Reporter
from ....storage.source import Source

CARD_FILE = "README.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---", re.DOTALL)
_ITS_START = re.compile(rb"\W*-\0*-\0*-")  # in any encoding, after any byte-order mark


def read_card(
    source: Source, reporter: Reporter, *, needs_licence: bool = False
) -> dict[str, list[str]]:
    """Return each field as a list of strings. With `needs_licence`, a broken card is refused."""
    try:
        if needs_licence and source.may_lack(CARD_FILE):
            raise NotFoundError("it is not in the cache, and the Hub is out of reach")
        if not (source.has(CARD_FILE) and _ITS_START.match(source.read_bytes(CARD_FILE))):
            return {}
        match = _FRONT_MATTER.match(source.read_text(CARD_FILE))
        # BaseLoader keeps every value as text: Norwegian, `no`, is not False.
        fields = yaml.load(match[1], yaml.BaseLoader) if match else {}
    except (GlmtoolError, yaml.YAMLError, RecursionError) as error:
        where, reason = source.describe(CARD_FILE), " ".join(str(error).split()).rstrip(".")
        if needs_licence:
            raise NeedsOptionError(
                f"The licence in {where} cannot be read: {reason}.",
                "Correct the card, or give general.license with --metadata.",
            ) from error
        reporter.notice(f"Nothing is taken from {where}, which cannot be read: {reason}.")
        return {}
    return {key: _texts(value) for key, value in fields.items()} if type(fields) is dict else {}


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str) and item not in ("", "null", "~")]
