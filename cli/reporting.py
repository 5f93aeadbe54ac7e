"""Print a verb's result: as JSON, as lines, or as a table."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ..report import counted, to_json
from .terminal import Terminal, one_line, write_result

if TYPE_CHECKING:
    from ..audit.values import Change


def print_json(result: object) -> None:
    """Print a result as one JSON object, with its `schema_version`."""
    write_result(f"{to_json(result)}\n")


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


def change_lines(changes: Sequence["Change"]) -> list[str]:
    """Describe changes to keys. Those that only moved to another prefix share one line."""
    added = {(c.key.partition(".")[2], c.after): c for c in changes if c.before is None}
    pairs = ((c, added.get((c.key.partition(".")[2], c.before))) for c in changes if not c.after)
    moves = [(old.key, new.key) for old, new in pairs if new]
    prefixes = Counter(tuple(key.partition(".")[0] for key in move) for move in moves)
    moved = {key for move in moves for key in move}
    return [
        *(f"{old}.* → {new}.*: {counted(n, 'key')} renamed" for (old, new), n in prefixes.items()),
        *(change_line(change) for change in changes if change.key not in moved),
    ]


def tell(lines: Iterable[str], terminal: Terminal, *, as_result: bool) -> None:
    """Print the lines to stdout if they are the result, as in a dry run, or else to stderr."""
    if as_result:
        print_lines(lines)
    else:
        for line in lines:
            terminal.notice(line)
