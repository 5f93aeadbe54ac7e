"""Where glmtool keeps files of its own."""

import os
from pathlib import Path

from ...report import DiskError


def cache_folder() -> Path:
    """Return the folder for what can be made again: conversions and work."""
    chosen = os.environ.get("GLMTOOL_CACHE")
    return Path(chosen).expanduser() if chosen else _folder("XDG_CACHE_HOME", ".cache")


def state_folder() -> Path:
    """Return the folder for what cannot be made again: conversations."""
    return _folder("XDG_STATE_HOME", ".local/state")


def config_folder() -> Path:
    """Return the folder for what the user writes: the config file."""
    return _folder("XDG_CONFIG_HOME", ".config")


def conversations_folder() -> Path:
    """Return the folder that has a file for each conversation of `glmtool chat`."""
    return state_folder() / "conversations"


def require_cache_folder() -> Path:
    """Return `cache_folder` for writing. A file in its way is an error."""
    require_can_be_folder(folder := cache_folder(), "GLMTOOL_CACHE")
    return folder


def require_can_be_folder(folder: Path, variable: str) -> None:
    """Refuse a folder that a file is in the way of. `variable` is the one that moves the folder."""
    for each in (folder, *folder.parents):
        if os.path.lexists(each) and not each.is_dir():
            raise DiskError(
                f"{each} is not a folder, and glmtool needs one there for its own files.",
                f"Move it away, or set {variable} to another place.",
            )


def make_private_folder(folder: Path) -> None:
    """Make a folder, and any that is missing above it, so that only its owner can look inside."""
    for each in reversed([folder, *folder.parents]):
        if not each.is_dir():
            each.mkdir(mode=0o700, exist_ok=True)


def _folder(variable: str, under_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / under_home) / "glmtool"
