"""Helpers for writing a grammar in Lark."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from ..formats.syntax import FILLER, split_at

ANY = r"(?s:.*)"
GAP = r"[ \n]{0,4}"
NOTHING = '""'

# With forcing, llguidance would allow only its own split of fixed text, and not the model's.
_OPTIONS = '%llguidance {"no_forcing": true}'
JSON_SPACE = r"( |\n[ \t]{0,40})"
_FILLER = r"[a-zA-Z0-9_-]{1,40}"
_MOST_IN_ANY_ORDER = 64  # the bits of a rule's parameter
_JSON_OPTIONS = {
    "whitespace_pattern": JSON_SPACE,
    "json_allowed_escapes": 'bfnrtu"\\',  # not \/, which Python's literals read differently
    "json_allow_general_unicode_escapes": True,
}


class Pattern(str):
    """A piece that is a regular expression, among pieces that are markup."""


def escape(text: str) -> str:
    """Escape text for a regular expression in Lark."""
    return re.sub(r"[\x00-/:-@\[-`{-\x7f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def literal(text: str) -> Pattern:
    """Match a client's text as it is, even where it spells a token."""
    return Pattern(escape(text))


def schema_grammar(schema: Mapping[str, Any]) -> str:
    """Write a whole grammar for JSON that fits one schema."""
    rules = Rules({})
    return rules.grammar(rules.json(schema))


class Rules:
    """A grammar being built. Methods return a term for a rule, and store its definitions."""

    def __init__(self, tokens: Mapping[str, int]) -> None:
        """`tokens` are the markers that are matched by id."""
        self.tokens = tokens
        self._bodies: dict[str, str] = {}
        self._schemas: dict[str, str] = {}

    def grammar(self, start: str) -> str:
        """Return the text of the grammar that begins with `start`."""
        lines = (f"{name}: {body}" for name, body in self._bodies.items())
        return "\n".join([_OPTIONS, f"start: {start}", *lines, ""])

    def declare(self) -> str:
        """Reserve a name to `define` later, so that a rule can refer to itself."""
        return self._add("rule_{}", "")

    def define(self, name: str, *choices: str) -> str:
        """Give a declared rule its alternatives."""
        self._bodies[name] = " | ".join(choice or NOTHING for choice in choices)
        return name

    def either(self, *choices: str) -> str:
        """Add a rule that matches any one of these."""
        return self.define(self.declare(), *choices)

    def terminal(self, body: str) -> str:
        """Add a terminal with this body."""
        return self._add("TEXT_{}", body)

    def json(self, schema: Mapping[str, Any]) -> str:
        """Match JSON that fits. Equal schemas share a rule, since each is slow to compile."""
        text = json.dumps({**schema, "x-guidance": _JSON_OPTIONS})
        if text not in self._schemas:
            self._schemas[text] = self.either(f"%json {text}")
        return self._schemas[text]

    def markup(self, *pieces: str) -> str:
        """Match fixed markup. Adjacent text is one lexeme, because the lexer never backs up."""
        terms = []
        parts = (part for piece in pieces for part in self._split(piece))
        for is_token, run in groupby(parts, key=self.tokens.__contains__):
            if is_token:
                terms += [f"<[{self.tokens[marker]}]>" for marker in run]
            else:
                pattern = "".join(p if isinstance(p, Pattern) else escape(p) for p in run)
                terms.append(f"/{pattern}/")
        return " ".join(terms)

    def text(self, without: Iterable[str] = (), *, matching: str = f"/{ANY}/") -> str:
        """Match any text in which the parser would find none of these markers."""
        return self.terminal(self._without(matching, without))

    def text_until(
        self, marker: str, without: Iterable[str] = (), *, matching: str = f"/{ANY}/"
    ) -> str:
        """Match text as `text` does, followed by `marker`."""
        body, (first, *rest) = self._without(matching, without), self._split(marker)
        if first in self.tokens:
            return f"{self.terminal(body)} {self.markup(marker)}"
        if rest:  # the text before the marker's token has to end the same lexeme
            return f"{self.terminal(f'({body}) /{escape(first)}/')} {self.markup(*rest)}"
        return self._add("rule_{}[lazy]", f"({body}) /{escape(marker)}/").removesuffix("[lazy]")

    def members(self, items: Sequence[tuple[str, bool]], comma: str) -> str:
        """Match each required item and any of the others, once each, with commas between."""
        named = [(self.either(body), required) for body, required in items]
        if not 1 < len(named) <= _MOST_IN_ANY_ORDER:
            return self._in_order(named, comma)
        # Bit n of the parameter is set once item n has been written. The required ones come first.
        named.sort(key=lambda item: not item[1])
        count = sum(required for _, required in named)
        rest = f"rule_{len(self._bodies)}"
        more = (
            f"{comma} {item} {rest}::set_bit({n}) %if bit_clear({n})"
            for n, (item, _) in enumerate(named)
        )
        done = f"{NOTHING} %if is_ones([0:{count}])" if count else NOTHING
        self._add("rule_{}::_", " | ".join([done, *more]))
        firsts = [f"{item} {rest}::{1 << n:#x}" for n, (item, _) in enumerate(named)]
        return self.either(*firsts, *([] if count else [NOTHING]))

    def is_token(self, marker: str) -> bool:
        """True if the marker is or holds a token, so that no text can spell it."""
        return any(part in self.tokens for part in self._split(marker))

    def _in_order(self, items: Sequence[tuple[str, bool]], comma: str) -> str:
        first = rest = NOTHING
        for item, required in reversed(items):
            first = self.either(f"{item} {rest}", *([] if required else [first]))
            rest = self.either(f"({comma} {item}){'' if required else '?'} {rest}")
        return first

    def _split(self, piece: str) -> list[str]:
        if isinstance(piece, Pattern):
            return [piece]
        return [Pattern(_FILLER)] if piece == FILLER else split_at(piece, self.tokens)

    def _without(self, body: str, markers: Iterable[str]) -> str:
        spelled = "|".join(escape(marker) for marker in markers if not self.is_token(marker))
        return f"{body} & ~/{ANY}({spelled}){ANY}/" if spelled else body

    def _add(self, pattern: str, body: str) -> str:
        name = pattern.format(len(self._bodies))
        self._bodies[name] = body
        return name
