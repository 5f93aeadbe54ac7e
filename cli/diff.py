"""glmtool diff"""

from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from ..options.declare import Flag
from .flags import ANY_GGUF, AsJson
from .reporting import print_json, print_lines
from .terminal import Terminal

if TYPE_CHECKING:
    from ..audit.diffing import Comparison

_MOST_SHOWN = 40


def diff(
    terminal: Terminal,
    a: Annotated[str, Flag("A", ANY_GGUF)],
    b: Annotated[str, Flag("B", "The GGUF to compare it with.")],
    headers_only: Annotated[
        bool, Flag("--headers-only", "Do not compare the tensors' bytes.")
    ] = False,
    as_json: AsJson = False,
) -> bool:
    """Compare metadata, vocabulary, template and tensors. Exits 1 if they differ."""
    from ..audit.diffing import diff

    result = diff(a, b, headers_only=headers_only, reporter=terminal)
    if as_json:
        print_json(result)
    else:
        print_lines(_lines(result))
        for what in result.unchecked:
            terminal.notice(f"Not compared: {what}")
    return not result.differences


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
