"""Read arguments that the model writes as JSON. They are passed on unchanged."""

import re
from typing import Any

from ...storage.json_text import strict_loads
from .output import Call
from .scanner import GLYPHS, SPACE, MangledError, Reading, Scanner, Sink

_IN_STRING = re.compile(r'[^"\\\x00-\x1f]*')
_BETWEEN_STRINGS = re.compile(rf'[^"{{}}<`{GLYPHS}]*')


def read_object(scanner: Scanner, call: Call) -> Reading[None]:
    parts = []

    def write(text: str) -> None:
        parts.append(text)
        call.write(text)

    yield from scanner.expect("{")
    write("{")
    depth = 1
    while depth:
        yield from scanner.stream(_BETWEEN_STRINGS, write)
        match (yield from scanner.accept('"', "{", "}")):
            case '"':
                yield from _rest_of_string(scanner, write)
            case None:
                raise MangledError
            case brace:
                depth += 1 if brace == "{" else -1
                if depth:
                    write(brace)
    parse_or_mangled("".join(parts) + "}")


def read_named_object(scanner: Scanner, call: Call) -> Reading[None]:
    """Read {"name": …, "arguments": …} in either order. The arguments may be missing."""
    missing = {"name", "arguments"}
    yield from scanner.expect("{")
    while True:
        key = yield from _string(scanner)
        if key not in missing:
            raise MangledError
        missing.remove(key)
        yield from scanner.expect(":")
        if key == "name":
            call.name = yield from _string(scanner)
        else:
            yield from read_object(scanner, call)
        yield from scanner.span(SPACE)
        if not (yield from scanner.accept(",")):
            break
    yield from scanner.expect("}")
    if missing:
        call.write("{")


def _string(scanner: Scanner) -> Reading[str]:
    parts: list[str] = []
    yield from scanner.expect('"')
    yield from _rest_of_string(scanner, parts.append)
    return parse_or_mangled("".join(parts))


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


def parse_or_mangled(text: str) -> Any:
    try:
        return strict_loads(text)
    except ValueError:
        raise MangledError from None
