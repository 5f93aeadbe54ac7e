"""glmtool history"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from ..options.declare import Flag
from ..report import GlmtoolError, OptionError, counted
from ..report.documents import to_plain
from ..storage.disk.places import conversations_folder
from .flags import AsJson
from .history_files import conversation_paths, require_kept, typed_lines_path
from .reporting import print_json, print_lines, table
from .terminal import Terminal, legible, write_result

_TITLE_LENGTH = 50
_Ids = Annotated[Sequence[str], Flag("[ID]...", "Show these conversations whole.", repeats=True)]
_Delete = Annotated[bool, Flag("--delete", "Delete the conversations that are named.")]
_All = Annotated[bool, Flag("--all", "With --delete: all of them, and the lines that you typed.")]


@dataclass(frozen=True, kw_only=True)
class _Summary:
    """A conversation's row in the list."""

    id: str
    path: Path
    updated: datetime
    model: str | None = None
    message_count: int = 0
    title: str = ""
    error: str | None = None
    """Why the file cannot be read, if it cannot."""


def history(
    terminal: Terminal,
    ids: _Ids = (),
    delete: _Delete = False,
    everything: _All = False,
    as_json: AsJson = False,
) -> None:
    """List, show or delete the conversations that `chat` has kept. The latest comes last.

    `glmtool chat --resume ID` goes on with one.
    """
    if everything != (delete and not ids):
        raise OptionError("To delete, give --delete with either IDs or --all.")
    paths = [require_kept(name) for name in dict.fromkeys(ids)] or conversation_paths()
    if delete:
        delete_conversations(paths, terminal, everything=everything)
    elif as_json:
        print_json({"conversations": [_as_json(path, whole=bool(ids)) for path in paths]})
    elif ids:
        parts = (part for path in paths for part in _transcript(_messages(path)))
        write_result(legible("\n\n".join(parts)) + "\n")
    elif paths:
        rows = [_row(_summary(path)) for path in paths]
        print_lines(table([["ID", "UPDATED", "MESSAGES", "MODEL", "BEGINS"], *rows], right=[2]))
    else:
        terminal.notice("There are no conversations. `glmtool chat MODEL` begins one.")


def delete_conversations(paths: Sequence[Path], terminal: Terminal, *, everything: bool) -> None:
    """Delete conversations. With `everything`, the lines that were typed go too."""
    from ..storage.disk.lock import remove_all_abandoned

    count = 0
    for path in paths:
        if everything and (error := _summary(path).error):  # it may not be ours
            terminal.warning(f"{error} It stays, unless you delete {path.stem} by its ID.")
        else:
            path.unlink(missing_ok=True)
            count += 1
    remove_all_abandoned(conversations_folder())
    if everything:
        typed_lines_path().unlink(missing_ok=True)
    terminal.notice(f"Deleted {counted(count, 'conversation')}.")


def _summary(path: Path) -> _Summary:
    """Summarise a file without checking each message, since there may be thousands of files."""
    from .saved import parse_document, read_whole

    updated = datetime.fromtimestamp(int(path.stat().st_mtime)).astimezone()
    summary = _Summary(id=path.stem, path=path, updated=updated)
    try:
        document = parse_document(read_whole(path), path)
    except GlmtoolError as error:
        return replace(summary, error=error.cause)
    model, messages = document.get("model"), document.get("messages")
    messages = [m for m in messages if isinstance(m, dict)] if isinstance(messages, list) else []
    question = next((_text(m) for m in messages if m.get("role") == "user"), "")
    title = " ".join(question.split(maxsplit=_TITLE_LENGTH))[:_TITLE_LENGTH]
    model = model if isinstance(model, str) else None
    return replace(summary, model=model, message_count=len(messages), title=title)


def _row(summary: _Summary) -> list[str]:
    model = summary.model or ""
    return [
        summary.id,
        f"{summary.updated:%Y-%m-%d %H:%M}",
        str(summary.message_count),
        Path(model).name if Path(model).is_absolute() else model,
        summary.error or summary.title,
    ]


def _as_json(path: Path, *, whole: bool) -> dict[str, Any]:
    summary = _summary(path)
    fields = to_plain(summary) | {"updated": summary.updated.isoformat()}
    return fields | {"messages": _messages(path)} if whole else fields


def _messages(path: Path) -> Sequence[Any]:
    from .saved import ConversationFile

    return ConversationFile(path).read().messages


def _transcript(messages: Sequence[Any]) -> Iterator[str]:
    for message in messages:
        calls = (json.dumps(call, ensure_ascii=False) for call in message.get("tool_calls") or ())
        yield "\n".join(filter(None, [f"[{message['role']}]", _text(message), *calls]))


def _text(message: dict[str, Any]) -> str:
    """Return a message's text. A part of another kind, such as an image, is only named."""
    if not isinstance(content := message.get("content") or "", list):
        return str(content)
    parts = (part if isinstance(part, dict) else {"text": part} for part in content)
    return "\n".join(str(part.get("text", f"[{part.get('type')}]")) for part in parts)
