"""Where glmtool keeps files of its own."""

import os
from pathlib import Path


def cache_folder() -> Path:
    chosen = os.environ.get("GLMTOOL_CACHE")
    return Path(chosen).expanduser() if chosen else _folder("XDG_CACHE_HOME", ".cache")


def state_folder() -> Path:
    return _folder("XDG_STATE_HOME", ".local/state")


def _folder(variable: str, under_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / under_home) / "glmtool"
