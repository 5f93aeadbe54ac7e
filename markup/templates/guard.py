"""Stop text in a message from becoming a control token when it passes through Jinja.

A guard character goes inside each such spelling. Nothing else in a message changes, so a template
that strips or searches it behaves as usual.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache, lru_cache
from itertools import groupby
from typing import Any

from ...report import InputError

Segment = str | int
"""Plain text, or the id of a token that the template itself wrote."""

_PRIVATE_USE = range(0xF0000, 0xFFFFE)
_ESCAPE = re.compile(r"\\(udb|U000f)")


class Guard:
    """Marks the token spellings in messages before rendering, and removes the marks afterwards."""

    def __init__(self, tokens: Mapping[str, int], protected: Collection[str], inputs: Any) -> None:
        """`inputs` is everything that the template gets. The guard character is not in it."""
        self._tokens = tokens
        self._starts = _first_characters(frozenset(protected))
        self._unused = _unused_characters(json.dumps(inputs, ensure_ascii=False))
        self._protect_key = cache(self._protected_key)
        self._issued: list[str] = []
        self.character = self.unused_character()

    def unused_character(self) -> str:
        """Return a new private-use character that none of the inputs holds."""
        self._issued.append(next(self._unused))
        return self._issued[-1]

    def protect(self, value: Any) -> Any:
        """Put the guard inside each protected spelling, at any depth of a value."""
        if isinstance(value, str):
            return self._starts.sub(self._with_guard, value)
        if isinstance(value, list | tuple):
            return [self.protect(item) for item in value]
        if isinstance(value, dict | Mapping):
            return {self._protect_key(key): self.protect(item) for key, item in value.items()}
        return value

    def release(self, text: str, spelling: str) -> str:
        """Unprotect the first occurrence of `spelling`, so that it becomes a token."""
        return text.replace(self.protect(spelling), spelling, 1)

    def _with_guard(self, start: re.Match[str]) -> str:
        return start[0] + self.character

    def _protected_key(self, key: Any) -> Any:
        """Some templates write a key in angle brackets, which could complete a spelling."""
        if isinstance(key, str) and key and self._starts.search(f"<{key}>"):
            return self.character + self.protect(key) + self.character
        return key

    def segments(self, text: str) -> list[Segment]:
        """Split a template's output at the tokens that it wrote, and remove the guards."""
        for character in self._issued if _ESCAPE.search(text) else ():
            for escaped in _escapes(character):
                text = text.replace(escaped, character)
        parts = _any_of(frozenset(self._tokens), self.character).split(text)  # text, token, text, …
        segments = (
            self._tokens[part] if index % 2 else part.replace(self.character, "")
            for index, part in enumerate(parts)
        )
        return [segment for segment in segments if segment != ""]


@lru_cache(maxsize=16)
def _any_of(spellings: frozenset[str], guard: str) -> re.Pattern[str]:
    # A spelling of one character has its guard after it.
    choices = (
        re.escape(spelling) + ("" if spelling[1:] else f"(?!{guard})")
        for spelling in sorted(spellings, key=len, reverse=True)
    )
    return re.compile(f"({'|'.join(choices) or '(?!)'})")


@lru_cache(maxsize=16)
def _first_characters(spellings: frozenset[str]) -> re.Pattern[str]:
    """Match only the first character of each spelling, so that overlapping ones are all found."""
    choices = (
        f"{re.escape(first)}(?={'|'.join(re.escape(spelling[1:]) for spelling in group)})"
        for first, group in groupby(sorted(spellings), key=lambda spelling: spelling[0])
    )
    return re.compile("|".join(choices) or "(?!)")


def _escapes(character: str) -> tuple[str, str]:
    """Return the character as `tojson(ensure_ascii=True)` and `string` would escape it."""
    return json.dumps(character)[1:-1], ascii(character)[1:-1]


def _unused_characters(text: str) -> Iterator[str]:
    # The first 4,096 candidates begin with these bytes, which are quick to search for.
    has_any = b"\xf3\xb0" in text.encode(errors="surrogatepass")
    used = set(text) if has_any else set()
    if _ESCAPE.search(text):
        used.update(re.findall(r"(?=(\\U000f\w{4}|\\udb\w\w\\u\w{4}))", text.replace("\\\\", "\\")))
    for character in map(chr, _PRIVATE_USE):
        if used.isdisjoint([character, *_escapes(character)]):
            yield character
    raise InputError("The messages hold every private-use character, so they cannot be guarded.")
