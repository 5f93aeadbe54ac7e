"""The Markdown that a model's reply is read as, at a terminal and on the page."""

import re

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline, emphasis
from mdit_py_cjk_friendly import cjk_friendly

from .formulas import find_formulas
from .tables import keep_all_cells

_NOT_EMPHASIS = re.compile(
    r"__[A-Za-z]\w{0,64}?__(?!\w)"  # __init__.py
    r"|(?<=[^\W_])_+(?=[^\W_])"  # 用户_订单_表, which the rules for Chinese would emphasise
    r"|(?<=[A-Za-z\d)\]])\*(?=[A-Za-z\d(\[])"  # 2*3*4
)
_POWER = re.compile(r"(?<=[A-Za-z\d)\]])\*\*(?=[A-Za-z\d(\[])")


def reply_markdown() -> MarkdownIt:
    """Build a parser that reads a reply as its model meant it."""
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True})
    parser.enable(["table", "strikethrough"])
    # With these rules on, a model's <tags>, &entities; and link definitions would vanish or change.
    parser.disable(["entity", "reference", "image"])
    parser.use(cjk_friendly).use(find_formulas).use(keep_all_cells)
    parser.add_render_rule("softbreak", RendererHTML.softbreak)  # the plugin joins a poem's lines
    parser.inline.ruler.before("emphasis", "operator", _operator)
    parser.core.ruler.after("block", "numbers", _keep_numbers)
    return parser


def _operator(state: StateInline, silent: bool) -> bool:
    """Keep the asterisks and underscores that belong to arithmetic or to a name."""
    if found := _NOT_EMPHASIS.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else found[0]
        state.pos = found.end()
        return True
    if _POWER.match(state.src, state.pos) and emphasis.tokenize(state, silent):
        for delimiter in state.delimiters[-2:]:  # x**2 opens nothing, but **N**ational closes
            delimiter.open = False
        return True
    return False


def _keep_numbers(state: StateCore) -> None:
    """Give a `value` to each item of a list whose number does not follow from the one before."""
    following: dict[int, int] = {}  # by the level of the list's items
    for token in state.tokens:
        if token.type == "ordered_list_open":
            following[token.level + 1] = int(token.attrs.get("start", 1))
        elif token.type == "list_item_open" and token.info:
            if (number := int(token.info)) != following[token.level]:
                token.attrs["value"] = number
            following[token.level] = number + 1


MARKDOWN = reply_markdown()
