"""Read a file to calibrate or measure on: plain text, or the rows of a common kind of dataset."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from ..markup.messages.reading import read_messages
from ..markup.messages.tools import read_tools
from ..report import InputError, excerpt, located
from ..storage.json_text import parse_json, parse_json_lines
from ..storage.text import read_text

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
# An object with a key, or a list of objects. Prose that begins with a bracket has neither.
_OPENS_AS_JSON = re.compile(r'\s*(\[\s*)*\{\s*"[^"\n]*"\s*:|\s*\[\s*".*"\s*\]\s*\Z', re.DOTALL)
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response"), "tool"),
}
_SHAPES = (
    'Give each row "messages", ShareGPT\'s "conversations", Alpaca\'s "instruction" and "output", '
    'or "text".'
)


class DatasetConversation(NamedTuple):
    """One conversation of a dataset."""

    where: str
    """Its line or item in the file, for messages."""
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]


class Dataset(NamedTuple):
    """What one file holds."""

    dialogues: list[DatasetConversation]
    text: str


def read_dataset(path: Path, *, may_be_prose: bool) -> Dataset:
    """Read a file's conversations and its text.

    JSON is always read as rows, whatever the file is called. Rows of text become its lines.
    """
    content = read_text(path)
    is_named_json = path.suffix.lower() in _JSON_SUFFIXES
    if may_be_prose and not (is_named_json or _OPENS_AS_JSON.match(content)):
        return Dataset([], content)
    dialogues, lines = [], []
    for where, row in _rows(content, path).items():
        with located(where):
            if isinstance(found := _read_row(where, row), str):
                lines.append(found.removesuffix("\n") + "\n")
            elif found:
                dialogues.append(found)
    return Dataset(dialogues, "".join(lines))


def _rows(content: str, path: Path) -> dict[str, Any]:
    """The file is JSON Lines, or one JSON document: a row, or a list of rows."""
    rows = parse_json_lines(content, path)
    if isinstance(items := rows.get(str(path)), list) and not any(map(_is_message, items[:1])):
        return {f"Item {number} of {path}": item for number, item in enumerate(items, 1)}
    return (
        {str(path): list(rows.values())} if rows and all(map(_is_message, rows.values())) else rows
    )


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and not {"role", "from"}.isdisjoint(_lower_keys(value))


def _read_row(where: str, row: Any) -> DatasetConversation | str | None:
    """Return a row's conversation or its text, or None if it is empty."""
    if row in (None, {}):
        return None
    is_object = isinstance(row, dict)
    fields = _lower_keys(row) if is_object else {}
    match fields if is_object else row:
        case (
            [*turns]
            | {"messages": [*turns]}
            | {"conversations": [*turns]}
            | {"conversation": [*turns]}
        ):
            messages = list(map(_message, turns))
        case {"instruction": str(instruction), "output": str(answer)}:
            question = "\n".join(filter(None, (instruction, _text_of(fields, "input"))))
            messages = _exchanges(fields.get("history") or []) + _exchanges([(question, answer)])
        case {"prompt": str(question), "completion": str(answer)}:
            messages = _exchanges([(question, answer)])
        case str(text) | {"text": str(text)}:
            return text
        case _:
            found = f"has the keys {excerpt(list(row))}" if is_object else f"is {excerpt(row)}"
            raise InputError(f"The row {found}, which is no shape that glmtool knows.", _SHAPES)
    if not messages:
        return None
    if system := _text_of(fields, "system"):
        messages.insert(0, {"role": "system", "content": system})
    tools = fields.get("tools") or []
    tools = parse_json(tools, "Its tools") if isinstance(tools, str) else tools
    return DatasetConversation(
        where, read_messages(messages), [t.declaration for t in read_tools(tools)]
    )


def _message(turn: Any) -> dict[str, Any]:
    """A turn in OpenAI's shape or in ShareGPT's, as OpenAI's."""
    if not _is_message(turn):
        raise InputError(f"A turn must have a role and a content, and is {excerpt(turn)}.")
    message = _lower_keys(turn)
    role = message.pop("role", None) or message.pop("from", None)
    if "value" in message:
        message["content"] = message.pop("value")
    if (name := str(role).strip().lower()) == "function_call":  # ShareGPT's call, as JSON text
        calls = parse_json(_text_of(message, "content"), "A function_call")
        return {"role": "assistant", "tool_calls": calls if isinstance(calls, list) else [calls]}
    if name not in _ROLES:
        raise InputError(
            f"There is no role {excerpt(role)}.", "Use system, user, assistant or tool."
        )
    return {**message, "role": _ROLES[name]}


def _exchanges(pairs: Any) -> list[dict[str, Any]]:
    if not isinstance(pairs, list) or any(
        not isinstance(p, list | tuple) or len(p) != 2 for p in pairs
    ):
        raise InputError("history must be a list of pairs: a question, and its answer.")
    roles = ("user", "assistant")
    return [
        {"role": r, "content": text} for pair in pairs for r, text in zip(roles, pair, strict=True)
    ]


def _text_of(fields: dict[str, Any], key: str) -> str:
    if not isinstance(text := fields.get(key) or "", str):
        raise InputError(f"{key} must be text, and is {excerpt(text)}.")
    return text


def _lower_keys(row: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in row.items()}
