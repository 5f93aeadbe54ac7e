"""Read arguments that are written as Python's or Gemma's literals. Nothing is evaluated."""

import re
import sys

from ...storage.json_text import MAX_DEPTH, to_json
from ..formats.syntax import Literals
from .json_text import escaped, parse_or_mangled
from .scanner import GLYPHS, SPACE, MangledError, Reading, Scanner, Sink, require

PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_PYTHON_QUOTES = ('"', "'", '"""', "'''")
_ESCAPES = dict(zip("\\'\"abfnrtv", "\\'\"\a\b\f\n\r\t\v", strict=True)) | {"\n": ""}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_KEYS = {assign: re.compile(rf"[^{assign},(){{}}<'\"\n{GLYPHS}]*") for assign in "=:"}
_WORD = re.compile(r"[-+.\w]*")
_SEQUENCES = {"[": "]", "(": ")"}


class LiteralReader:
    """Reads literals, and writes them as JSON."""

    def __init__(self, scanner: Scanner, syntax: Literals, write: Sink) -> None:
        self._scanner, self._syntax, self._write = scanner, syntax, write
        self._quotes = (*filter(None, [syntax.quote]), *_PYTHON_QUOTES)
        self.met_plain_quotes = False
        """True if a string had Python's quotes, in a syntax that has a marker for them."""

    def read_arguments(self, begin: Sink) -> Reading[None]:
        """Read the arguments. `begin` gets each key. Only the values are written."""
        opener, closer = self._syntax.brackets
        yield from self._scanner.expect(opener)
        while not (yield from self._closes(closer)):
            begin((yield from self._key(self._syntax.assign)))
            yield from self._item(closer, depth=1)

    def read_value(self, depth: int = 0) -> Reading[None]:
        """Read one literal, and write it as JSON."""
        scanner = self._scanner
        yield from scanner.span(SPACE)
        opener = yield from scanner.accept(*self._quotes, *_SEQUENCES, "{")
        if opener is None:
            word = yield from scanner.span(_WORD)
            parse_or_mangled(word := PYTHON_WORDS.get(word, word))
            self._write(word)
        elif opener in self._quotes:
            yield from self._string(opener, self._write)
        else:
            yield from self._collection(opener, depth + 1)

    def _collection(self, opener: str, depth: int) -> Reading[None]:
        require(depth < MAX_DEPTH)
        closer, comma = _SEQUENCES.get(opener, "}"), ""
        self._write("{" if opener == "{" else "[")
        while not (yield from self._closes(closer)):
            self._write(comma)
            if opener == "{":
                self._write(to_json((yield from self._key(":"))) + ": ")
            yield from self._item(closer, depth)
            comma = ", "
        self._write("}" if opener == "{" else "]")

    def _closes(self, closer: str) -> Reading[bool]:
        yield from self._scanner.span(SPACE)
        return bool((yield from self._scanner.accept(closer)))

    def _item(self, closer: str, depth: int) -> Reading[None]:
        """Read a value and its comma."""
        yield from self.read_value(depth)
        yield from self._scanner.span(SPACE)
        if not (yield from self._scanner.peek(closer)):
            yield from self._scanner.expect(",")

    def _key(self, assign: str) -> Reading[str]:
        if quote := (yield from self._scanner.accept(*self._quotes)):
            parts: list[str] = []
            yield from self._string(quote, parts.append)
            key = parse_or_mangled("".join(parts))
        else:
            require(key := (yield from self._scanner.span(_KEYS[assign])).strip())
        yield from self._scanner.expect(assign)
        return key

    def _string(self, quote: str, write: Sink) -> Reading[None]:
        scanner, marker = self._scanner, self._syntax.quote
        self.met_plain_quotes |= marker not in (None, quote)
        # A quote marker inside plain quotes means that one of those is part of the value.
        ends = (quote,) if quote == marker else (quote, "\\", *filter(None, [marker]))
        write('"')
        while found := (yield from scanner.until(ends, lambda text: write(escaped(text)))):
            scanner.skip(found)
            if found == quote:
                return write('"')
            require(found != marker)
            write((yield from self._escape()))
        raise MangledError

    def _escape(self) -> Reading[str]:
        letter = yield from self._scanner.character()
        if letter in _HEX_DIGITS:
            digits = yield from self._digits("0123456789abcdefABCDEF", _HEX_DIGITS[letter])
            require(len(digits) == _HEX_DIGITS[letter] and int(digits, 16) <= sys.maxunicode)
            code = int(digits, 16)
        elif letter and letter in "01234567":
            code = int(letter + (yield from self._digits("01234567", 2)), 8)
        else:
            return escaped(_ESCAPES.get(letter, "\\" + letter))
        # Half of a surrogate pair has to stay an escape, to meet its other half.
        return f"\\u{code:x}" if 0xD800 <= code <= 0xDFFF else escaped(chr(code))

    def _digits(self, alphabet: str, most: int) -> Reading[str]:
        digits = ""
        while len(digits) < most and (digit := (yield from self._scanner.accept(*alphabet))):
            digits += digit
        return digits


def python_as_json(text: str) -> str:
    """Rewrite one whole Python literal as JSON. Raises MangledError if it is none."""
    scanner, parts = Scanner(()), []
    scanner.add(text.strip())
    scanner.ended = True
    next(LiteralReader(scanner, Literals(), parts.append).read_value(), None)
    require(not scanner.held)
    return "".join(parts)
