"""What `chat` reads besides its model: piped text, and files of messages, tools and schemas."""

import fcntl
import sys
import termios
from pathlib import Path
from typing import Any

from ..chat.choice import schema_of
from ..chat.request import ReplyKeywords
from ..markup.mending import mended
from ..markup.messages import read_messages
from ..markup.pictures import Picture
from ..markup.tools import read_tools
from ..report import (
    InputError,
    LimitError,
    OptionError,
    Reporter,
    excerpt,
    human_size,
    located,
    some_of,
)
from ..storage.json_text import parse_json_lines
from ..storage.text import decode_text, read_text

STDIN = Path("-")
_MAX_PIPED = 32_000_000
_REQUEST_KEYS = ("messages", "tools", "tool_choice", "response_format", "model", "stream")
_SAVED_KEYS = ("format", "version")


def read_piped_prompt(*, may_be_empty: bool = False) -> str:
    text = decode_text(_piped(), "The piped input").removesuffix("\n")
    if not (text.strip() or may_be_empty):
        raise OptionError(
            "There is no prompt.", "Give one with -p, pipe one in, or use a terminal."
        )
    return text


def read_piped_file() -> str:
    if not (text := read_piped_prompt(may_be_empty=True)).strip():
        raise InputError("-f - reads the piped input, and that is empty.")
    return text


def file_under_its_name(path: Path) -> str:
    """The name lets a question tell several files apart."""
    text = read_text(path).removesuffix("\n")
    return f"{path}:\n{text}"


def input_is_waiting() -> bool:
    """Check without reading: stdin may never end, or may belong to a shell loop around us."""
    try:
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False


def read_history(path: Path, reporter: Reporter) -> tuple[list[Any], ReplyKeywords]:
    """Read the messages. A whole request's tools, tool_choice and schema are returned too."""
    document: Any = _read_json(path)
    if not (isinstance(document, dict) and "messages" in document):
        messages = [document] if isinstance(document, dict) else document
        with located(path):
            require_readable(messages)
        return messages, ReplyKeywords()
    given = (key for key, value in document.items() if value is not None)
    if unused := [excerpt(key) for key in given if key not in _REQUEST_KEYS + _SAVED_KEYS]:
        reporter.warning(f"These keys of {path} are not used: {some_of(unused, 20)}.")
    options = ReplyKeywords(
        tools=document.get("tools") or [],
        tool_choice=document.get("tool_choice") or "auto",
        schema=schema_of(document.get("response_format") or {"type": "text"}),
    )
    with located(path):  # now, and not after the model has loaded
        require_readable(document["messages"])
        read_tools(options.get("tools", ()))
    return document["messages"], options


def read_tool_file(path: Path) -> list[Any]:
    document = _read_json(path)
    tools = document.get("tools", [document]) if isinstance(document, dict) else document
    with located(path):
        read_tools(tools)
    return tools


def read_schema(path: Path) -> dict[str, Any]:
    """A bare schema, or one as OpenAI's response_format wraps it."""
    document = _read_json(path)
    # A wrapper taken for the schema itself would allow any answer.
    for key in ("response_format", "json_schema", "schema"):
        if isinstance(document, dict) and key in document and "properties" not in document:
            document = document[key]
    if isinstance(document, dict) and document.get("type") in ("json_schema", "json_object"):
        document = schema_of(document)
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a JSON Schema, which is an object.")
    return document


def require_readable(messages: Any) -> None:
    """Images pass, since only the model can tell whether it reads them."""

    def see(url: str) -> Picture:
        return Picture(b"", b"", (), ())

    read_messages(mended(messages, see), see)


def _piped() -> bytes:
    data = sys.stdin.buffer.read(_MAX_PIPED + 1) if sys.stdin else b""
    if len(data) > _MAX_PIPED:
        raise LimitError(f"The piped input is over the limit of {human_size(_MAX_PIPED)}.")
    return data


def _read_json(path: Path) -> Any:
    """JSON Lines is read as a list."""
    where = "The piped input" if path == STDIN else path
    rows = parse_json_lines(
        decode_text(_piped(), where) if path == STDIN else read_text(path), where
    )
    if not rows:
        raise InputError(f"{where} is empty, and should hold JSON.")
    return rows.get(str(where), list(rows.values()))
