"""glmtool diff"""

from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from . import reporting
from .verb import Debug, running

if TYPE_CHECKING:
    from ..release import Comparison

_MOST_SHOWN = 40


def diff(
    a: Annotated[str, Argument(metavar="A", help=reporting.ANY_GGUF)],
    b: Annotated[str, Argument(metavar="B", help="Another.")],
    headers_only: Annotated[
        bool, Option("--headers-only", help="Do not compare the tensors' bytes.")
    ] = False,
    as_json: reporting.Json = False,
    debug: Debug = False,
) -> None:
    """Compare metadata, vocabulary, template and tensors. Exits 1 if they differ."""
    with running(debug) as terminal:
        from ..release import diff

        result = diff(a, b, headers_only=headers_only, reporter=terminal)
        if as_json:
            reporting.print_json(result)
        else:
            reporting.print_lines(_lines(result))
            for what in result.unchecked:
                terminal.notice(f"Not compared: {what}")
    reporting.exit_unless(not result.differences)


def _lines(result: "Comparison") -> list[str]:
    lines = []
    for section, group in groupby(result.differences, lambda difference: difference.section):
        found = list(group)
        lines.append(section.capitalize())
        for each in found[:_MOST_SHOWN]:
            sides = each.a if each.a == each.b else f"{each.a or 'absent'} → {each.b or 'absent'}"
            details = each.detail.split("\n") if each.detail else []
            if len(details) == 1:
                lines.append(f"  {each.name}: {sides}: {details[0]}")
            else:
                lines += [f"  {each.name}: {sides}", *(f"    {line}" for line in details)]
        if rest := len(found[_MOST_SHOWN:]):
            lines.append(f"  and {rest:,} more, which --json lists")
    return lines
