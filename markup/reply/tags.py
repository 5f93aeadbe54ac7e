"""Read arguments that are keys and values between tags. The tool's schema gives their types."""

import re
from typing import Any

from ...storage.json_text import strict_loads, to_json
from ..schema import ALL_KINDS, ValueType, kind_of, parameter_type
from ..syntax import Tags
from .literals import PYTHON_WORDS
from .output import STREAMED_PAST, Call
from .scanner import GLYPHS, SPACE, MangledError, Reading, Scanner, Sink

_KEY = re.compile(rf"[^<>\n{GLYPHS}]*")
_JSON_BEGINS = {
    "object": r"\{",
    "array": r"\[",
    "number": r"[-+.\deE]*\s*\Z",
    "boolean": r"(?i:true|false)?\s*\Z",
    "null": r"(null|None)?\s*\Z",
}


def read_tags(scanner: Scanner, tags: Tags, end: str, parameters: Any, call: Call) -> Reading[None]:
    """Read arguments up to the marker `end`, which is left unread."""
    call.write("{")
    comma = ""
    yield from scanner.span(SPACE)
    while (yield from scanner.accept(tags.key_open)):
        key = (yield from scanner.span(_KEY)).strip()
        yield from scanner.expect(*tags.key_close)
        if tags.padding:
            yield from scanner.accept(tags.padding)
        call.write(f"{comma}{to_json(key)}: ")
        value = _TagValue(parameter_type(parameters, key), call)
        yield from _read_value(scanner, tags, end, value.add)
        value.finish()
        comma = ", "


def _read_value(scanner: Scanner, tags: Tags, end: str, sink: Sink) -> Reading[None]:
    closers = (tags.padding + tags.value_close, tags.value_close)
    # The next key inside a value means that the model forgot to close it.
    forgotten = tags.key_open if scanner.is_token(tags.key_open) else "\n" + tags.key_open
    while True:
        closer = yield from scanner.until((*closers, forgotten), sink)
        if closer is None or closer == forgotten:
            raise MangledError
        scanner.skip(closer)
        space = yield from scanner.span(SPACE)
        if scanner.is_token(closer) or (yield from scanner.peek(tags.key_open, end)):
            return
        sink(closer + space)  # the value only spells its closer


class _TagValue:
    """One argument's value. It is streamed once it must be a string, and otherwise held."""

    def __init__(self, type: ValueType, call: Call) -> None:
        (self._kinds, self._strings), self._call = type, call
        self._parts: list[str] = []
        self._size = 0
        self._is_string = False

    def add(self, text: str) -> None:
        if self._is_string:
            return self._call.write_escaped(text)
        self._parts.append(text)
        before, self._size = self._size, self._size + len(text)
        if before <= STREAMED_PAST < self._size and not self._may_be_json():
            self._begin_string()
        return None

    def finish(self) -> None:
        if not self._is_string:
            if (text := self._as_json("".join(self._parts).strip(" \t\r\n"))) is not None:
                return self._call.write(text)
            self._begin_string()
        return self._call.write('"')

    def _begin_string(self) -> None:
        self._is_string = True
        self._call.write('"')
        self._call.write_escaped("".join(self._parts))

    def _may_be_json(self) -> bool:
        if "string" not in self._kinds:
            return True
        text = "".join(self._parts).lstrip()
        return any(re.match(_JSON_BEGINS[kind], text) for kind in self._kinds - {"string"})

    def _as_json(self, text: str) -> str | None:
        """Return the value as JSON, or None for a string. One of a wrong type is passed on."""
        if text in self._strings:
            return None
        if self._kinds != ALL_KINDS:  # some templates write True and None, so their models do
            text = PYTHON_WORDS.get(text, text)
        try:
            kind = kind_of(strict_loads(text))
        except ValueError:
            return None
        fits = kind != "string" and kind in self._kinds
        return text if fits or "string" not in self._kinds else None
