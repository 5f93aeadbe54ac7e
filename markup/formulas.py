"""Find the TeX in a reply's Markdown, in each of the four ways that models mark it.

A formula becomes a token of code that holds its source, so a renderer that knows no mathematics
shows it as it was written. The token's `meta` has the `Formula`.
"""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

MAX_FORMULA = 4000
_CLOSERS = {"$$": "$$", r"\[": r"\]", r"\(": r"\)", "$": "$"}
_DISPLAYED = ("$$", r"\[")
_SIGN_OF_TEX = re.compile(r"[\\^_=+<>]|^\s*[A-Za-z]\s*$")
_PRICE_OR_VARIABLE = re.compile(r"[A-Za-z\d{_]")


class Formula(NamedTuple):
    """TeX without its delimiters."""

    tex: str
    is_displayed: bool


def find_formulas(parser: MarkdownIt) -> None:
    """Add the rules to a parser."""
    parser.inline.ruler.before("escape", "formula", _inline)
    parser.block.ruler.before("fence", "formula", _block, {"alt": ["paragraph", "blockquote"]})


def formula_at(source: str, start: int, limit: int) -> tuple[Formula, int] | None:
    """Return the formula that opens at a place in a line, if one does, and where it ends."""
    if not (opener := next((mark for mark in _CLOSERS if source.startswith(mark, start)), None)):
        return None
    inside, closer = start + len(opener), _CLOSERS[opener]
    close = source.find(closer, inside, min(limit, inside + MAX_FORMULA))
    end = close + len(closer)
    if close < 0 or not _is_formula(opener, tex := source[inside:close], source[end : end + 1]):
        return None
    return Formula(tex, opener in _DISPLAYED), end


def _inline(state: StateInline, silent: bool) -> bool:
    if not (found := formula_at(state.src, state.pos, state.posMax)):
        return False
    formula, end = found
    if not silent:
        token = state.push("code_inline", "code", 0)
        token.content = state.src[state.pos : end]
        token.meta["formula"] = formula
    state.pos = end
    return True


def _is_formula(opener: str, tex: str, following: str) -> bool:
    """Tell a formula from $5 and $10, from $HOME:$PATH, and from an escaped \\[1\\]."""
    if not tex.strip() or "`" in tex:
        return False
    if opener == r"\[":
        return tex[0].isspace() or bool(_SIGN_OF_TEX.search(tex))
    if opener != "$":
        return True
    if "\n" in tex or _PRICE_OR_VARIABLE.match(following):
        return False
    if tex[0].isspace() and tex[-1].isspace():
        return bool(_SIGN_OF_TEX.search(tex))
    return tex == tex.strip()


def _block(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Take a formula's lines whole, since one that is = or begins with - is not Markdown."""
    opener = state.src[state.bMarks[first] + state.tShift[first] : state.eMarks[first]][:2]
    if opener not in _DISPLAYED or state.is_code_block(first):
        return False
    source = ""
    for line in range(first, end):
        if state.isEmpty(line) or len(source) > MAX_FORMULA:
            break
        source += state.getLines(line, line + 1, state.blkIndent, False).strip() + "\n"
        tex, closer, rest = source[2:].partition(_CLOSERS[opener])
        if not closer and opener not in tex:
            continue
        if not closer or rest.strip() or not _is_formula(opener, tex, ""):
            break
        if not silent:
            token = state.push("fence", "code", 0)
            token.content, token.info, token.map = source, "tex", [first, line + 1]
            token.meta["formula"] = Formula(tex, is_displayed=True)
            state.line = line + 1
        return True
    return False
