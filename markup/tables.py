"""Read a reply's tables without losing a cell.

GitHub's rule splits a row at every |, even in code or a formula, and drops the cells that overflow.
"""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import table

from .formulas import formula_at

_MARK = re.compile(r"\\?\||`+|\\?[$(\[]")
_BAR = re.compile(r"(?<!\\)\|")
_DELIMITER_ROW = re.compile(r"[-:|][-:|\s]+")


def keep_all_cells(parser: MarkdownIt) -> None:
    """Replace a parser's rule for tables."""
    parser.block.ruler.at("table", _table, {"alt": ["paragraph", "reference"]})


def _table(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    if first + 1 >= end or not _DELIMITER_ROW.fullmatch(_line(state, first + 1)):
        return False
    known, source = len(state.tokens), state.src
    if not table(state, first, end, silent):
        # The rule counts the header's cells, so it is shown only the bars that divide them.
        header, start = _line(state, first), state.bMarks[first] + state.tShift[first]
        bars = set(_dividing_bars(header))
        masked = _BAR.sub(lambda bar: "|" if bar.start() in bars else "x", header)
        if masked == header:
            return False
        state.src = source[:start] + masked + source[start + len(header) :]
        is_table = table(state, first, end, silent)
        state.src = source
        if not is_table:
            return False
    rows: dict[int, list[int]] = {}
    for at, token in enumerate(state.tokens[known:], known):
        if token.type == "inline" and token.map:
            rows.setdefault(token.map[0], []).append(at)
    for line, places in rows.items():
        for at, cell in zip(places, _cells(_line(state, line).strip(), len(places)), strict=True):
            state.tokens[at].content = cell.replace(r"\|", "|").strip()
    return True


def _line(state: StateBlock, line: int) -> str:
    return state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]]


def _cells(row: str, count: int) -> list[str]:
    """Return so many cells. The last one also has whatever overflows."""
    cells = _split(row, [bar.start() for bar in _BAR.finditer(row)])
    if len(cells) != count:
        cells = _split(row, list(_dividing_bars(row)))
    cells += [""] * (count - len(cells))
    return [*cells[: count - 1], "|".join(cells[count - 1 :])]


def _split(row: str, bars: list[int]) -> list[str]:
    cells = [row[a + 1 : b] for a, b in zip([-1, *bars], [*bars, len(row)], strict=True)]
    return cells[not cells[0] : len(cells) - (not cells[-1])]


def _dividing_bars(row: str) -> Iterator[int]:
    """Yield the place of each | that is not escaped, and is in no code and no formula."""
    at = 0
    while mark := _MARK.search(row, at):
        at = mark.end()
        if mark[0] == "|":
            yield mark.start()
        elif mark[0].startswith("`"):
            closer = re.compile(f"(?<!`){mark[0]}(?!`)").search(row, at)
            at = closer.end() if closer else at
        elif found := formula_at(row, mark.start(), len(row)):
            at = found[1]
