"""Read JSON as it arrives. Its text is passed on unchanged."""

import re
from typing import Any

from ...storage.json_text import strict_loads, to_json
from .scanner import GLYPHS, MangledError, Reading, Scanner, Sink, require

_IN_STRING = re.compile(r'[^"\\\x00-\x1f]*')
_BETWEEN_STRINGS = re.compile(rf'[^"\\{{}}\[\]<`{GLYPHS}]*')
_WORD = re.compile(r"[-+.\w]*")
_ESCAPED_QUOTE = '\\"'


def escaped(text: str) -> str:
    """Return text as it stands inside a JSON string."""
    return to_json(text)[1:-1]


def parse_or_mangled(text: str) -> Any:
    """Parse JSON, or raise MangledError."""
    try:
        return strict_loads(text)
    except ValueError:
        raise MangledError from None


def read_string(scanner: Scanner) -> Reading[str]:
    """Return a string's JSON text."""
    parts: list[str] = []
    yield from scanner.expect('"')
    yield from _rest_of_string(scanner, parts.append)
    return "".join(parts)


def read_value(scanner: Scanner, write: Sink) -> Reading[bool]:
    """Read up to a value's end. Return True if the quotes around a string in it were escaped."""
    depth, was_escaped = 0, False
    while True:
        match (yield from scanner.accept('"', _ESCAPED_QUOTE, *"{}[]")):
            case '"':
                yield from _rest_of_string(scanner, write)
            case None:
                require(word := (yield from scanner.span(_WORD)))
                write(word)
            case "{" | "}" | "[" | "]" as bracket:
                depth += 1 if bracket in "{[" else -1
                write(bracket)
            case _:
                was_escaped = True
                yield from _rest_of_escaped_string(scanner, write)
        if depth <= 0:
            return was_escaped
        yield from scanner.stream(_BETWEEN_STRINGS, write)


def _rest_of_string(scanner: Scanner, write: Sink) -> Reading[None]:
    write('"')
    while True:
        yield from scanner.stream(_IN_STRING, write)
        match (yield from scanner.accept('"', "\\")):
            case '"':
                return write('"')
            case None:
                raise MangledError
            case _:
                write("\\" + (yield from scanner.character()))


def _rest_of_escaped_string(scanner: Scanner, write: Sink) -> Reading[None]:
    """Any other escape in it could have been escaped once or twice, so it has two readings."""
    text = yield from scanner.span(_IN_STRING)
    require((yield from scanner.accept(_ESCAPED_QUOTE)))
    write(f'"{text}"')
