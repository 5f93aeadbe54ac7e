"""A conversation in a file: the one that --save names, and the latest, for --continue."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..markup.messages import Message
from ..markup.tools import read_tools
from ..report import GlmtoolError, InputError, NotFoundError, UnsupportedError, excerpt, located
from ..storage.disk.output import write_text
from ..storage.disk.places import state_folder
from ..storage.json_text import parse_json
from ..storage.text import read_text
from .inputs import require_readable

_FORMAT, _VERSION = "glmtool-conversation", 1


@dataclass(frozen=True, kw_only=True)
class Saved:
    """A conversation, in the shape of a chat completion's request."""

    model: str | None = None
    messages: Sequence[Message] = ()
    tools: Sequence[Any] = ()


def read_saved(path: Path) -> Saved:
    document = parse_json(read_text(path), path)
    if not (isinstance(document, dict) and document.get("format") == _FORMAT):
        raise InputError(
            f"{path} is not a saved conversation.", "--messages reads other histories."
        )
    if (version := document.get("version")) != _VERSION:
        raise UnsupportedError(
            f"{path} has version {excerpt(version)}, and this glmtool reads {_VERSION}.",
            "Upgrade glmtool.",
        )
    model, messages, tools = (document.get(key) for key in ("model", "messages", "tools"))
    with located(path):
        read_tools(tools or [])
        if messages != []:
            require_readable(messages)
    return Saved(
        model=model if isinstance(model, str) else None, messages=messages or [], tools=tools or []
    )


def write_saved(path: Path, saved: Saved) -> None:
    """Only its owner can read a new file."""
    document = {"format": _FORMAT, "version": _VERSION, **asdict(saved)}
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n", True, private=True)


def read_latest() -> Saved:
    if not _latest().exists():
        raise NotFoundError("There is no conversation to continue.", "Leave out --continue.")
    return read_saved(_latest())


def write_latest(saved: Saved) -> None:
    with suppress(GlmtoolError, OSError):  # a read-only home is no reason not to chat
        write_saved(_latest(), saved)


def _latest() -> Path:
    return state_folder() / "conversation.json"
