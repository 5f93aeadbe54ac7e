"""What `chat` reads besides its model: piped text, and files of messages, tools and schemas."""

import errno
import os
import select
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..chat.choice import schema_of
from ..chat.request import ReplyKeywords
from ..markup.history.mending import mended
from ..markup.messages.pictures import Picture
from ..markup.messages.reading import read_messages
from ..markup.messages.tools import read_tools
from ..options.checks import negative_is_none
from ..options.sampling import RANGES, Sampling
from ..report import (
    InputError,
    LimitError,
    Reporter,
    excerpt,
    human_size,
    located,
    some_of,
)
from ..storage.json_text import parse_json_lines
from ..storage.text import decode_text, read_small_file, read_text, with_line_feeds

STDIN = Path("-")
_MAX_TEXT = 32_000_000  # more than any context holds
_SECONDS_TO_NOTICE = 1
_UNREADABLE = (errno.EBADF, errno.EINVAL, errno.ENOTCONN)
_LIMIT_KEYS = ("max_completion_tokens", "max_tokens")
_WHOLE_NUMBERS = (
    *("top_k", "repeat_last_n", "dry_allowed_length", "dry_penalty_last_n", "seed"),
    *_LIMIT_KEYS,
)
_REQUEST_KEYS = ("messages", "tools", "tool_choice", "response_format", "model", "stream", "stop")
_SAVED_KEYS = ("format", "version", "id", "answered_by")
_KNOWN_KEYS = (*_REQUEST_KEYS, *RANGES, "loop_guard", *_LIMIT_KEYS, *_SAVED_KEYS)


def read_piped_text(reporter: Reporter) -> str:
    """Read stdin to its end. The text is empty if there is only white space."""
    if not (os.isatty(0) or select.select([0], [], [], _SECONDS_TO_NOTICE)[0]):
        reporter.notice("Waiting for piped input. If there is none, add </dev/null.")
    text = decode_text(_piped(), "The piped input").removesuffix("\n").removesuffix("\r")
    return text if text.strip() else ""


def file_under_its_name(path: Path) -> str:
    """Return a file's text after its name, which lets a question tell several files apart."""
    text = decode_text(read_small_file(path, _MAX_TEXT), path).removesuffix("\n").removesuffix("\r")
    return f"{path}:\n{text}"


def read_files(paths: Iterable[Path], reporter: Reporter) -> list[str]:
    """Return the text that each -f adds to the question."""
    texts: list[str] = []
    for path in paths:
        texts.append(read_piped_text(reporter) if path == STDIN else file_under_its_name(path))
        if not texts[-1]:
            raise InputError("-f - reads the piped input, and that is empty.")
        if sum(map(len, texts)) > _MAX_TEXT:
            raise LimitError(f"Together, the files are over the limit of {human_size(_MAX_TEXT)}.")
    return texts


def names_stdin(paths: Iterable[Path | None]) -> bool:
    """True if one of the paths is -, or leads to what stdin reads, as /dev/stdin does."""
    for path in filter(None, paths):
        with suppress(OSError):
            if path == STDIN or os.path.samestat(path.stat(), os.fstat(0)):
                return True
    return False


def read_history(path: Path, reporter: Reporter) -> tuple[list[Any], ReplyKeywords]:
    """Read the messages. A whole request's tools, schema and settings are returned too."""
    document: Any = _read_json(path)
    if not (isinstance(document, dict) and "messages" in document):
        messages = [document] if isinstance(document, dict) else document
        with located(path):
            require_readable(messages)
        return messages, ReplyKeywords()
    given = (key for key, value in document.items() if value is not None)
    if unused := [excerpt(key) for key in given if key not in _KNOWN_KEYS]:
        reporter.warning(f"These keys of {path} are not used: {some_of(unused, 20)}.")
    options = ReplyKeywords(
        tools=document.get("tools") or [],
        tool_choice=document.get("tool_choice") or "auto",
        schema=schema_of(document.get("response_format") or {"type": "text"}),
    )
    with located(path):  # now, and not after the model has loaded
        require_readable(document["messages"])
        read_tools(options.get("tools", ()))
        options |= _settings(document)
    return document["messages"], options


def read_tool_file(path: Path) -> list[Any]:
    """Read tools from a list, from a request, or from one tool's object."""
    document = _read_json(path)
    tools = document.get("tools", [document]) if isinstance(document, dict) else document
    with located(path):
        read_tools(tools)
    return tools


def read_schema(path: Path) -> dict[str, Any]:
    """Read a bare schema, or one as OpenAI's response_format wraps it."""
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
    """Refuse messages that are not valid. Images pass, since only the model can judge them."""

    def see(url: str) -> Picture:
        return Picture(b"", b"", (), ())

    read_messages(mended(messages, see), see)


def _settings(request: dict[str, Any]) -> ReplyKeywords:
    numbers = {key: n for key in (*RANGES, *_LIMIT_KEYS) if (n := request.get(key)) is not None}
    for key, number in numbers.items():
        if type(number) is not int and (key in _WHOLE_NUMBERS or type(number) is not float):
            kind = "a whole number" if key in _WHOLE_NUMBERS else "a number"
            raise InputError(f"{key} must be {kind}, and is {excerpt(number)}.")
    stop = request.get("stop") or []
    stops = stop if isinstance(stop, list) else [stop]
    if not all(isinstance(each, str) for each in stops):
        raise InputError(f"stop must be text or a list of texts, and is {excerpt(stop)}.")
    if not isinstance(guard := request.get("loop_guard"), bool | None):
        raise InputError(f"loop_guard must be true or false, and is {excerpt(guard)}.")
    limit = next((numbers[key] for key in _LIMIT_KEYS if key in numbers), -1)
    return ReplyKeywords(
        sampling=Sampling(
            **{key: numbers[key] for key in RANGES if key in numbers}, loop_guard=guard
        ),
        max_tokens=negative_is_none(limit),
        stop=stops,
    )


def _piped() -> bytes:
    data = bytearray()
    while piece := _next_piped():
        data += piece
        if len(data) > _MAX_TEXT:
            raise LimitError(f"The piped input is over the limit of {human_size(_MAX_TEXT)}.")
    return bytes(data)


def _next_piped() -> bytes:
    while True:
        try:
            return os.read(0, 1 << 20)
        except BlockingIOError:  # a parent may leave the pipe non-blocking
            select.select([0], [], [])
        except OSError as error:
            if error.errno not in _UNREADABLE:
                raise
            return b""  # nohup, for one, opens stdin only for writing


def _read_json(path: Path) -> Any:
    """Read JSON from a file or from stdin. JSON Lines is read as a list."""
    where = "The piped input" if path == STDIN else path
    rows = parse_json_lines(
        with_line_feeds(decode_text(_piped(), where)) if path == STDIN else read_text(path), where
    )
    if not rows:
        raise InputError(f"{where} is empty, and should hold JSON.")
    return rows.get(str(where), list(rows.values()))
