"""What the verbs that report on files share: their options, their JSON and their exit status."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from .terminal import Terminal, legible, write_result

if TYPE_CHECKING:
    from ..release import Finding
    from ..release.values import Change

SCHEMA_VERSION = 1
FOUND_FAULTS = 1
ANY_GGUF = "A GGUF or any shard of one: a path, owner/repo:Q4_K_M, or a link to the Hub."

LocalGguf = Annotated[str, Argument(metavar="FILE", help="A GGUF, or any shard of one.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Source = Annotated[
    str | None,
    Option("--source", metavar="CHECKPOINT", help="What it was made from: a folder or a Hub id."),
]
SourceRevision = Annotated[
    str | None, Option(metavar="REF", help="The branch, tag or commit of the source.")
]
Ignore = Annotated[
    list[str] | None, Option(metavar="ID", help="Pass over this finding. May be repeated.")
]
NewFile = Annotated[
    str | None, Option("-o", "--outfile", metavar="OUT", help="The new file, or a folder for it.")
]
NewTemplate = Annotated[
    str | None,
    Option("--chat-template", "--chat-template-file", metavar="FILE", help="Use this template."),
]
InPlace = Annotated[bool, Option("--in-place", help="Replace the file itself.")]
ShowOnly = Annotated[bool, Option("--dry-run", help="Say what would change, and write nothing.")]
Force = Annotated[bool, Option("--force", help="Replace files that exist.")]


def print_json(result: Any, **more: Any) -> None:
    document = {"schema_version": SCHEMA_VERSION, **as_json(more), **as_json(result)}
    print(json.dumps(document, indent=2), flush=True)


def as_json(value: Any) -> Any:
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    match value:
        case Mapping():
            return {key: as_json(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(as_json, value))
        case float():
            return value if math.isfinite(value) else str(value)  # JSON has no NaN
        case str() | int() | None:
            return value
    return str(value)


def print_lines(lines: Iterable[str]) -> None:
    write_result("".join(f"{one_line(line)}\n" for line in lines))


def print_paths(paths: Iterable[object]) -> None:
    write_result("".join(f"{path}\n" for path in paths))


def one_line(text: str) -> str:
    """A name from a file must not begin a line of its own."""
    return legible(text.replace("\n", "\\n").replace("\r", "\\r"))


def table(rows: Sequence[Sequence[str]], right: Iterable[int] = ()) -> list[str]:
    """`right` has the columns to align right."""
    rows, right = [list(map(one_line, row)) for row in rows], set(right)
    widths = [min(max(map(len, column)), 60) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if n in right else cell.ljust(width)
            for n, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def finding_lines(finding: "Finding") -> list[str]:
    return [f"{finding.severity} {finding.id}: {finding.evidence}", f"  Fix: {finding.fix}"]


def change_line(change: "Change") -> str:
    return f"{change.key}: {change.before or 'absent'} → {change.after or 'absent'}"


def tell(lines: Iterable[str], terminal: Terminal, *, as_result: bool) -> None:
    """A dry run's account is its result. Otherwise the result is the paths that were written."""
    if as_result:
        print_lines(lines)
    else:
        for line in lines:
            terminal.notice(one_line(line))


def exit_unless(passed: bool) -> None:
    if not passed:
        raise typer.Exit(FOUND_FAULTS)
