"""Give an argument the type that its schema expects, where its text has just one such reading."""

import re
from contextlib import suppress
from typing import Any

from ...storage.json_text import strict_loads, to_json
from ..schema.expected import Expected, siblings_in
from ..schema.references import ALL_KINDS, kind_of
from .json_text import parse_or_mangled
from .literals import PYTHON_WORDS, python_as_json
from .scanner import MangledError

_JSON_BEGINS = {
    "object": r"\{",
    "array": r"\[",
    "number": r"[-+.\deE]*\s*\Z",
    "boolean": r"(?i:true|false)?\s*\Z",
    "null": r"(null|None)?\s*\Z",
}


def must_be_string(beginning: str, expected: Expected) -> bool:
    """True if a raw value that begins like this is a string, however it goes on."""
    others = (_JSON_BEGINS[kind] for kind in expected.kinds - {"string"})
    return "string" in expected.kinds and not any(re.match(p, beginning.lstrip()) for p in others)


def raw_as_json(raw: str, expected: Expected) -> str:
    """Write a value that has no quotes as JSON. One of a wrong type is passed on."""
    text, kinds = raw.strip(" \t\r\n"), expected.kinds
    if text not in expected.strings:
        if kinds != ALL_KINDS:  # some templates write True and None, so their models do
            text = PYTHON_WORDS.get(text, text)
        with suppress(ValueError):
            kind = kind_of(strict_loads(text))
            if "string" not in kinds or (kind != "string" and kind in kinds):
                return text
    return to_json(raw)


def fitted(value: Any, expected: Expected) -> Any:
    """Unquote what may not be a string, and quote an integer that must be one, at any depth."""
    if kind_of(value) not in expected.kinds:
        if isinstance(value, str):
            value = _unquoted(value, expected)
        elif type(value) is int and "string" in expected.kinds:
            return str(value)
    if isinstance(value, list):
        return [fitted(item, expected.item) for item in value]
    if isinstance(value, dict):
        siblings = siblings_in(value)
        return {key: fitted(item, expected.member(key, siblings)) for key, item in value.items()}
    return value


def _unquoted(text: str, expected: Expected) -> Any:
    for as_json in (str, lambda escaped: parse_or_mangled(f'"{escaped}"'), python_as_json):
        with suppress(MangledError):
            if kind_of(value := parse_or_mangled(as_json(text))) in expected.kinds:
                return value
    return text
