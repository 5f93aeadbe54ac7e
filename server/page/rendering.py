"""A reply's Markdown as safe HTML, with its code highlighted and its TeX as MathML."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import nh3
from markdown_it.common.utils import escapeHtml
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from math_core import LatexError, LatexToMathML
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from ...markup.formulas import MAX_FORMULA, Formula
from ...markup.markdown import reply_markdown

_MAX_HIGHLIGHTED = 30_000  # characters in a block: some lexers take time in their square
_MATHML_TAGS = (
    "math menclose mfrac mi mmultiscripts mn mo mover mpadded mphantom mprescripts mroot mrow "
    "mspace msqrt mstyle msub msubsup msup mtable mtd mtext mtr munder munderover"
)
_MATHML_ATTRIBUTES = (
    "accent accentunder columnspan data-style depth display displaystyle form height largeop "
    "linethickness lspace mathvariant maxsize minsize movablelimits notation rspace scriptlevel "
    "stretchy symmetric voffset width"
)
_SCHEMES = ("http", "https", "mailto")
_LANGUAGE = re.compile(r"[\w+#.-]{0,24}", re.ASCII)
_ESCAPE_OR_PERCENT = re.compile(r"(\\.)|%", re.DOTALL)
_SANITISER = nh3.Cleaner(
    tags=nh3.ALLOWED_TAGS | set(_MATHML_TAGS.split()),
    attributes={
        "a": {"href", "title"},
        "li": {"value"},
        "ol": {"start"},
        "span": {"class"},
        **{tag: set(_MATHML_ATTRIBUTES.split()) for tag in _MATHML_TAGS.split()},
    },
    set_tag_attribute_values={"a": {"target": "_blank"}},
    url_schemes=set(_SCHEMES),
)
_TEX = LatexToMathML(allow_unreliable_rendering=True, fancy_error=False)
_FORMATTER = HtmlFormatter(nowrap=True)


def render(text: str) -> str:
    """Render a reply. Whatever markup the model wrote stays text."""
    return _SANITISER.clean(_PARSER.render(text.encode(errors="replace").decode()))


def _code(renderer: RendererHTML, tokens: Sequence[Token], at: int, *rest: Any) -> str:
    token = tokens[at]
    formula = Formula(token.content, True) if token.info == "math" else token.meta.get("formula")
    as_written = getattr(RendererHTML, token.type)
    html = (formula and _mathml(formula)) or as_written(renderer, tokens, at, *rest)
    # A fence's first line may have more than a language: a file's name, or the code's beginning.
    info = token.info.strip()
    return html if _LANGUAGE.fullmatch(info) else f"<p><code>{escapeHtml(info)}</code></p>{html}"


def _link(renderer: RendererHTML, tokens: Sequence[Token], at: int, *rest: Any) -> str:
    """Show the address of a link that has no text."""
    address = str(tokens[at].attrs["href"]) if tokens[at + 1].type == "link_close" else ""
    return renderer.renderToken(tokens, at, *rest) + escapeHtml(address)


def _can_be_followed(url: str) -> bool:
    """Any other link stays text, such as handlers[i](event), or its address would be lost."""
    return url.lower().startswith(tuple(f"{scheme}:" for scheme in _SCHEMES))


def _mathml(formula: Formula) -> str | None:
    tex = formula.tex
    if len(tex) > MAX_FORMULA:
        return None
    # To TeX a % begins a comment, and to a model it is a percent sign.
    tex = _ESCAPE_OR_PERCENT.sub(lambda found: found[1] or r"\%", tex)
    # LaTeX takes a tag or a line break only in an environment, and models write them anywhere.
    if not tex.lstrip().startswith(r"\begin") and (r"\tag" in tex or r"\\" in tex):
        environment = "gather*" if r"\tag" in tex else "gathered"
        tex = rf"\begin{{{environment}}}{tex}\end{{{environment}}}"
    try:
        mathml = _TEX.convert_with_local_state(tex, displaystyle=formula.is_displayed)
    except LatexError:
        return None
    # The content security policy forbids inline styles, so messages.css matches on these.
    return re.sub(r' style="(?=[^<>]*>)', ' data-style="', mathml)


@lru_cache(64)  # a reply is rendered again and again while it grows
def _highlighted(code: str, language: str, _: str) -> str:
    """Return nothing for code that stays plain, as markdown-it asks."""
    lexer = _lexer(language.lower()) if len(code) <= _MAX_HIGHLIGHTED else None
    return highlight(code, lexer, _FORMATTER) if lexer else ""


@lru_cache(64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None


_PARSER = reply_markdown()
_PARSER.options["highlight"] = _highlighted
_PARSER.validateLink = _can_be_followed
_PARSER.add_render_rule("link_open", _link)
_PARSER.add_render_rule("fence", _code)
_PARSER.add_render_rule("code_inline", _code)
