"""What `chat` reads besides its model: piped text, and files of messages, tools and schemas."""

import fcntl
import sys
import termios
from pathlib import Path
from typing import Any

from ..chat.choice import schema_of
from ..chat.request import Options
from ..markup.json_text import strict_loads
from ..markup.messages import read_messages
from ..markup.tools import read_tools
from ..report import GlmtoolError, human_size
from ..storage.source import decode_text, read_small_file

STDIN = Path("-")
_MAX_PIPED = 32_000_000


def read_piped_prompt() -> str:
    text = decode_text(_piped(), "The piped input").removesuffix("\n")
    if not text.strip():
        raise GlmtoolError("There is no prompt. Give one with -p, pipe one in, or use a terminal.")
    return text


def input_is_waiting() -> bool:
    """Asked, not read: in a script, stdin may never end, or may belong to a loop around us."""
    try:
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False


def read_history(path: Path) -> tuple[list[Any], Options]:
    """Messages. A file that is a whole request also has tools, a tool_choice and a schema."""
    document: Any = _read_json(path, lines=True)
    if not (isinstance(document, dict) and "messages" in document):
        messages = [document] if isinstance(document, dict) else document
        _check(path, read_messages, messages)
        return messages, Options()
    options = Options(
        tools=document.get("tools") or [],
        tool_choice=document.get("tool_choice") or "auto",
        schema=schema_of(document.get("response_format") or {"type": "text"}),
    )
    _check(path, read_messages, document["messages"])
    _check(path, read_tools, options.get("tools"))
    return document["messages"], options


def read_tool_file(path: Path) -> list[Any]:
    document = _read_json(path, lines=True)
    tools = document.get("tools", [document]) if isinstance(document, dict) else document
    _check(path, read_tools, tools)
    return tools


def read_schema(path: Path) -> dict[str, Any]:
    """A bare schema, or one as OpenAI's response_format wraps it."""
    document = _read_json(path)
    if isinstance(document, dict) and document.get("type") in ("json_schema", "json_object"):
        document = schema_of(document)
    if isinstance(document, dict) and "name" in document and "schema" in document:
        document = document["schema"]
    if not isinstance(document, dict):
        raise GlmtoolError(f"{path} must hold a JSON Schema, which is an object.")
    return document


def parse_template_arguments(text: str | None) -> dict[str, Any]:
    arguments = {} if text is None else _parse(text, "--chat-template-kwargs")
    if not isinstance(arguments, dict):
        raise GlmtoolError('--chat-template-kwargs must be a JSON object, such as {"key": true}.')
    return arguments


def _read_json(path: Path, *, lines: bool = False) -> Any:
    """With `lines`, JSON Lines is read as a list."""
    where = "The piped input" if path == STDIN else str(path)
    text = decode_text(_piped() if path == STDIN else read_small_file(path, where), where)
    if not text.strip():
        raise GlmtoolError(f"{where} is empty, and should hold JSON.")
    rows = [(number, row) for number, row in enumerate(text.split("\n"), 1) if row.strip()]
    if lines and len(rows) > 1 and _is_braced(rows[0][1].strip()):
        try:
            return strict_loads(text)
        except ValueError:
            return [_parse(row, f"Line {number} of {path}") for number, row in rows]
    return _parse(text, where)


def _is_braced(line: str) -> bool:
    return line.startswith("{") and line.endswith("}")


def _parse(text: str, where: str) -> Any:
    try:
        return strict_loads(text)
    except ValueError as error:
        raise GlmtoolError(f"{where} is not valid JSON: {error}.") from None


def _check(path: Path, read: Any, value: Any) -> None:
    """Now, and not after the model has loaded."""
    try:
        read(value)
    except GlmtoolError as error:
        raise GlmtoolError(f"{path}: {error}") from None


def _piped() -> bytes:
    data = sys.stdin.buffer.read(_MAX_PIPED + 1) if sys.stdin else b""
    if len(data) > _MAX_PIPED:
        raise GlmtoolError(f"The piped input is over the limit of {human_size(_MAX_PIPED)}.")
    return data
