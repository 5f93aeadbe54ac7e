"""A conversation in a file: its format, and a write that never replaces another writer's work."""

import hashlib
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..markup.messages.reading import Message
from ..markup.messages.tools import read_tools
from ..report import (
    BusyError,
    ChangedError,
    ExistsError,
    InputError,
    UnsupportedError,
    excerpt,
    located,
)
from ..storage.disk.input import LocalFile
from ..storage.disk.output import whole_file
from ..storage.disk.ownership import destination
from ..storage.json_text import parse_json
from ..storage.text import MAX_SMALL_FILE, decode_text, read_small_file
from .inputs import require_readable
from .model_record import ModelRecord, read_record

_FORMAT, _VERSION = "glmtool-conversation", 1
_PATIENCE, _PAUSE = 10, 0.02  # seconds


@dataclass(frozen=True, kw_only=True)
class Saved:
    """A conversation, in the shape of a chat completion's request."""

    id: str | None = None
    """Its name in the history."""
    model: str | None = None
    answered_by: ModelRecord | None = None
    messages: Sequence[Message] = ()
    tools: Sequence[Any] = ()


class ConversationFile:
    """A file that is replaced only while it holds what this process last read or wrote."""

    def __init__(self, path: Path, *, replaces: bool = False) -> None:
        """Name the file. With `replaces`, what it holds now may be replaced too."""
        self.path = path
        self._digest = LocalFile(path).sha256() if replaces and path.is_file() else None

    def read(self) -> Saved:
        document = parse_document(data := read_whole(self.path), self.path)
        self._digest = hashlib.sha256(data).hexdigest()
        name, model, record = map(document.get, ("id", "model", "answered_by"))
        messages, tools = document.get("messages"), document.get("tools") or []
        with located(self.path):
            read_tools(tools)
            if messages != []:
                require_readable(messages)
            return Saved(
                id=name if isinstance(name, str) else None,
                model=model if isinstance(model, str) else None,
                answered_by=None if record is None else read_record(record),
                messages=messages or [],
                tools=tools,
            )

    def write(self, saved: Saved) -> None:
        """Write it for its owner's eyes only. Raises ChangedError if another has written there."""
        document = {"format": _FORMAT, "version": _VERSION, **asdict(saved)}
        text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
        data = text.encode(errors="backslashreplace")  # JSON's escape, for a name in Latin-1
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            with suppress(BusyError):
                return self._replace(data)
            time.sleep(_PAUSE)
        return self._replace(data)

    def _replace(self, data: bytes) -> None:
        found, digest = LocalFile(destination(self.path)), hashlib.sha256(data).hexdigest()
        changed = ChangedError(f"Something else has written {self.path}, so it is left as it is.")
        try:
            with whole_file(
                found.path, len(data), found.exists(), [found], in_place=True, private=True
            ) as output:
                # No other glmtool can write the file from here until the rename.
                if found.exists() and found.sha256() not in (self._digest, digest):
                    raise changed
                output.write(0, data)
        except ExistsError:
            raise changed from None
        self._digest = digest


def read_whole(path: Path) -> bytes:
    """Read a conversation, which images can make larger than any other JSON that we read."""
    is_json = path.is_file() and LocalFile(path).read(0, 1) == b"{"
    return read_small_file(path, MAX_SMALL_FILE + (path.stat().st_size if is_json else 0))


def parse_document(data: bytes, path: Path) -> dict[str, Any]:
    """Parse a conversation's JSON, and check only its format and version."""
    document = parse_json(decode_text(data, path), path)
    if not (isinstance(document, dict) and document.get("format") == _FORMAT):
        raise InputError(
            f"{path} is not a saved conversation.", "--messages reads other histories."
        )
    if (version := document.get("version")) != _VERSION:
        raise UnsupportedError(
            f"{path} has version {excerpt(version)}, and this glmtool reads {_VERSION}.",
            "Upgrade glmtool.",
        )
    return document
