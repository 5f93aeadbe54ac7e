"""The type that `pull` chose for each repository, which its bare name then runs."""

import json
from contextlib import suppress
from pathlib import Path

from ..report import GlmtoolError
from ..storage.disk.output import write_text
from ..storage.disk.places import cache_folder
from ..storage.json_text import parse_object
from ..storage.text import read_text
from .listing import Listed, library

_VERSION = 1


def remember_choice(repo_id: str, listed_name: str) -> None:
    chosen = {**_read(), repo_id.casefold(): listed_name}
    write_text(_path(), json.dumps({"version": _VERSION, "chosen": chosen}, indent=2) + "\n", True)


def chosen_model(name: str) -> Listed | None:
    """None if `pull` never chose for this name, or if its choice has been removed."""
    wanted = _read().get(name.casefold())
    return next((model for model in library() if model.name == wanted), None) if wanted else None


def _read() -> dict[str, str]:
    with suppress(GlmtoolError):  # like all else in a cache, it may be lost
        record = parse_object(read_text(_path()), _path())
        if record.get("version") == _VERSION and isinstance(record.get("chosen"), dict):
            return record["chosen"]
    return {}


def _path() -> Path:
    return cache_folder() / "pulled.json"
