"""The YAML at the top of a model card."""

import re
from typing import Any

import yaml

from ...report import GlmtoolError, Reporter
from ...storage.source import Source

_FILE = "README.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---", re.DOTALL)


def read_card(source: Source, reporter: Reporter) -> dict[str, list[str]]:
    """Each field as a list of strings. A card is only descriptive, so a broken one is a warning."""
    if not source.has(_FILE):
        return {}
    try:
        match = _FRONT_MATTER.match(source.read_text(_FILE))
        # BaseLoader keeps every value as text: Norwegian, `no`, is not False.
        fields = yaml.load(match[1], yaml.BaseLoader) if match else {}
    except (GlmtoolError, yaml.YAMLError, RecursionError) as error:
        reporter.warning(
            f"The licence and base model in {source.describe(_FILE)} cannot be read, "
            f"and are left out: {' '.join(str(error).split())}"
        )
        return {}
    return {key: _texts(value) for key, value in fields.items()} if type(fields) is dict else {}


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str) and item not in ("", "null", "~")]
