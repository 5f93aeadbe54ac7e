"""Helpers for writing a grammar in Lark."""

import json
import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

ANY = r"(?s:.*)"
GAP = r"[ \n]{0,4}"
NOTHING = '""'

# With forcing, llguidance would allow only its own split of fixed text, and not the model's.
_OPTIONS = '%llguidance {"no_forcing": true}'
_JSON_OPTIONS = {
    "whitespace_pattern": r"( |\n[ \t]{0,40})",
    "json_allowed_escapes": 'bfnrtu"\\',  # not \/, which Python's literals read differently
    "json_allow_general_unicode_escapes": True,
}


class Pattern(str):
    """A piece that is a regular expression, among pieces that are markup."""


def escape(text: str) -> str:
    return re.sub(r"[\x00-/:-@\[-`{-\x7f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def schema_grammar(schema: Mapping[str, Any]) -> str:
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
        lines = (f"{name}: {body}" for name, body in self._bodies.items())
        return "\n".join([_OPTIONS, f"start: {start}", *lines, ""])

    def declare(self) -> str:
        """Reserve a name to `define` later, so that a rule can refer to itself."""
        return self._add("rule_{}", "")

    def define(self, name: str, *choices: str) -> str:
        self._bodies[name] = " | ".join(choice or NOTHING for choice in choices)
        return name

    def either(self, *choices: str) -> str:
        return self.define(self.declare(), *choices)

    def terminal(self, body: str) -> str:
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
        for is_token, run in groupby(filter(None, pieces), key=self.tokens.__contains__):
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
        if marker in self.tokens:
            return f"{self.text(without, matching=matching)} {self.markup(marker)}"
        body = self._without(matching, without)
        return self._add("rule_{}[lazy]", f"({body}) /{escape(marker)}/").removesuffix("[lazy]")

    def _without(self, body: str, markers: Iterable[str]) -> str:
        spelled = "|".join(escape(marker) for marker in markers if marker not in self.tokens)
        return f"{body} & ~/{ANY}({spelled}){ANY}/" if spelled else body

    def _add(self, pattern: str, body: str) -> str:
        name = pattern.format(len(self._bodies))
        self._bodies[name] = body
        return name
