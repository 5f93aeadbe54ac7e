"""Read arguments that are written as Python's or Gemma's literals. Nothing is evaluated."""

import re
import sys

from ...storage.json_text import MAX_DEPTH, to_json
from ..syntax import Literals
from .json_object import parse_or_mangled
from .output import Call
from .scanner import GLYPHS, SPACE, MangledError, Reading, Scanner

PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_PYTHON_QUOTES = ('"', "'", '"""', "'''")
_ESCAPES = dict(zip("\\'\"abfnrtv", "\\'\"\a\b\f\n\r\t\v", strict=True)) | {"\n": ""}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_KEYS = {assign: re.compile(rf"[^{assign},(){{}}<'\"\n{GLYPHS}]*") for assign in "=:"}
_WORD = re.compile(r"[-+.\w]*")
_SEQUENCES = {"[": "]", "(": ")"}


class LiteralReader:
    """Reads literal arguments, and writes them to a call as JSON."""

    def __init__(self, scanner: Scanner, syntax: Literals, call: Call) -> None:
        self._scanner, self._syntax, self._call = scanner, syntax, call
        self._quotes = (syntax.quote,) if syntax.quote else _PYTHON_QUOTES

    def read_arguments(self) -> Reading[None]:
        opener, closer = self._syntax.brackets
        yield from self._scanner.expect(opener)
        self._call.write("{")
        yield from self._items(closer, self._syntax.assign, depth=1)

    def _items(self, closer: str, assign: str | None, depth: int) -> Reading[None]:
        """Read items up to and including `closer`. With `assign`, each item has a key."""
        scanner, comma = self._scanner, ""
        if depth >= MAX_DEPTH:
            raise MangledError
        yield from scanner.span(SPACE)
        while not (yield from scanner.accept(closer)):
            self._call.write(comma)
            if assign:
                yield from self._key(assign)
                yield from scanner.expect(assign)
                self._call.write(": ")
            yield from self._value(depth)
            yield from scanner.span(SPACE)
            if not (yield from scanner.peek(closer)):
                yield from scanner.expect(",", " ")
            comma = ", "

    def _key(self, assign: str) -> Reading[None]:
        if quote := (yield from self._scanner.accept(*self._quotes)):
            yield from self._string(quote)
        elif key := (yield from self._scanner.span(_KEYS[assign])).strip():
            self._call.write(to_json(key))
        else:
            raise MangledError

    def _value(self, depth: int) -> Reading[None]:
        scanner, write = self._scanner, self._call.write
        yield from scanner.span(SPACE)
        opener = yield from scanner.accept(*self._quotes, *_SEQUENCES, "{")
        if opener is None:
            word = yield from scanner.span(_WORD)
            parse_or_mangled(word := PYTHON_WORDS.get(word, word))
            write(word)
        elif opener in self._quotes:
            yield from self._string(opener)
        elif opener in _SEQUENCES:
            write("[")
            yield from self._items(_SEQUENCES[opener], None, depth + 1)
            write("]")
        else:
            write("{")
            yield from self._items("}", ":", depth + 1)
            write("}")

    def _string(self, quote: str) -> Reading[None]:
        scanner, call = self._scanner, self._call
        ends = (quote,) if self._syntax.quote else (quote, "\\")
        call.write('"')
        while found := (yield from scanner.until(ends, call.write_escaped)):
            scanner.skip(found)
            if found == quote:
                return call.write('"')
            yield from self._escape()
        raise MangledError

    def _escape(self) -> Reading[None]:
        scanner, call = self._scanner, self._call
        letter = yield from scanner.character()
        if letter in _HEX_DIGITS:
            digits = yield from self._digits("0123456789abcdefABCDEF", _HEX_DIGITS[letter])
            if len(digits) < _HEX_DIGITS[letter] or int(digits, 16) > sys.maxunicode:
                raise MangledError
            code = int(digits, 16)
        elif letter and letter in "01234567":
            code = int(letter + (yield from self._digits("01234567", 2)), 8)
        else:
            return call.write_escaped(_ESCAPES.get(letter, "\\" + letter))
        # Half of a surrogate pair has to stay an escape, to meet its other half.
        is_half = 0xD800 <= code <= 0xDFFF
        return call.write(f"\\u{code:x}") if is_half else call.write_escaped(chr(code))

    def _digits(self, alphabet: str, most: int) -> Reading[str]:
        digits = ""
        while len(digits) < most and (digit := (yield from self._scanner.accept(*alphabet))):
            digits += digit
        return digits
