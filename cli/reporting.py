"""Print a verb's result: as JSON, as lines, or as a table."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

from .terminal import Terminal, one_line, write_result

if TYPE_CHECKING:
    from ..audit.values import Change

SCHEMA_VERSION = 1


def print_json(result: Any, **more: Any) -> None:
    """Print a result as one JSON object, with its `schema_version` and any more fields."""
    document = {"schema_version": SCHEMA_VERSION, **to_plain(more), **to_plain(result)}
    write_result(json.dumps(document, indent=2) + "\n")


def to_plain(value: Any) -> Any:
    """Turn dataclasses, paths and the like into what JSON can hold."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    match value:
        case Mapping():
            return {key: to_plain(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(to_plain, value))
        case float():
            return value if math.isfinite(value) else str(value)  # JSON has no NaN
        case str() | int() | None:
            return value
    return str(value)


def print_lines(lines: Iterable[str]) -> None:
    """Print lines to stdout. A line break inside one is escaped."""
    write_result("".join(f"{one_line(line)}\n" for line in lines))


def print_paths(paths: Iterable[object]) -> None:
    """Print paths to stdout, one a line."""
    write_result("".join(f"{path}\n" for path in paths))


def table(rows: Sequence[Sequence[str]], right: Iterable[int] = ()) -> list[str]:
    """Lay rows out as lines of aligned columns. Those in `right` are aligned right."""
    rows, right = [list(map(one_line, row)) for row in rows], set(right)
    widths = [min(max(map(len, column)), 60) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if n in right else cell.ljust(width)
            for n, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def change_line(change: "Change") -> str:
    """Describe a change to a key in one line."""
    return f"{change.key}: {change.before or 'absent'} → {change.after or 'absent'}"


def tell(lines: Iterable[str], terminal: Terminal, *, as_result: bool) -> None:
    """Print the lines to stdout if they are the result, as in a dry run, or else to stderr."""
    if as_result:
        print_lines(lines)
    else:
        for line in lines:
            terminal.notice(line)
