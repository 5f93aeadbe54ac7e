"""The current GLMs, which have short names such as glm-4.7-flash. known.toml is the table."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any


@cache
def known_models() -> dict[str, dict[str, Any]]:
    """Return each row of the table, by its short name."""
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def spelled_out(name: str) -> str | None:
    """Replace a short name with its repository, keeping a revision and a type. None for others."""
    short = re.split("[@:]", name)[0]
    row = known_models().get(short.casefold())
    return row["repository"] + name.removeprefix(short) if row else None
