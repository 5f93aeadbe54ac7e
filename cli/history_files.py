"""The files of the history: one for each conversation, and one of the lines that were typed."""

import re
import secrets
from contextlib import suppress
from pathlib import Path

from ..report import NotFoundError
from ..storage.disk.places import conversations_folder, state_folder

_ID = re.compile(r"[0-9a-f]{8}")
_OLDER_ID = "conversation"  # an older glmtool kept one conversation, directly in the state folder


def new_id() -> str:
    """Make an ID for a new conversation."""
    return secrets.token_hex(4)


def path_of(name: str) -> Path | None:
    """Return where the conversation with this ID belongs, or None if that is no ID."""
    if name == _OLDER_ID:
        return state_folder() / f"{name}.json"
    return conversations_folder() / f"{name}.json" if _ID.fullmatch(name) else None


def require_kept(name: str) -> Path:
    """Return the file of the conversation with this ID, or raise an error."""
    if not ((path := path_of(name)) and path.is_file()):
        raise NotFoundError(f"There is no conversation {name}.", "`glmtool history` lists them.")
    return path


def conversation_paths() -> list[Path]:
    """Return every conversation's file. The one that was written last comes last."""
    names = {_OLDER_ID, *(path.stem for path in conversations_folder().glob("*.json"))}
    dated = []
    for path in filter(None, map(path_of, names)):
        with suppress(FileNotFoundError, NotADirectoryError):
            dated.append((path.stat().st_mtime_ns, path))
    return [path for _, path in sorted(dated) if path.is_file()]


def typed_lines_path() -> Path:
    """Return the file of the lines that were typed at a terminal."""
    return state_folder() / "history"
