"""Read text that is still arriving, as if it were all there.

Each method is a generator that yields when it needs more, so a reader is plain sequential code
whose result cannot depend on how the text was split.
"""

import re
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cache, lru_cache
from typing import TypeAlias, TypeVar

from ..formats.syntax import split_at

T = TypeVar("T")
Reading: TypeAlias = Generator[None, None, T]
Sink = Callable[[str], None]

SPACE = re.compile(r"[ \t\r\n]*")
_MOST_SPACE = 32  # characters among the markers that `only_remains` looks ahead for
# Decoded UTF-8 never holds a surrogate, so one can stand for a token that no text can spell.
_FIRST_GLYPH = 0xD800
GLYPHS = r"\ud800-\udfff"
"""For a regular expression's character class."""


class MangledError(Exception):
    """A call does not follow its format's syntax."""


def require(condition: object) -> None:
    """Raise MangledError unless the condition holds."""
    if not condition:
        raise MangledError


class Scanner:
    """A cursor over a reply's text and marker tokens, which waits when it needs more."""

    def __init__(self, tokens: Iterable[str]) -> None:
        """`tokens` are the markers that only `add_token` can supply."""
        self._glyphs = {marker: chr(_FIRST_GLYPH + n) for n, marker in enumerate(tokens)}
        self._spellings = {ord(glyph): marker for marker, glyph in self._glyphs.items()}
        self._form = cache(self._with_glyphs)
        self._text, self._at = "", 0
        self._tape: list[str] = []
        self._recording = False
        self.ended = False
        self.was_cut_short = False
        """True if a limit ended the reply, so that what it lacks may have been yet to come."""

    def add(self, text: str) -> None:
        self._text, self._at = self._text[self._at :] + text, 0

    def add_token(self, marker: str) -> None:
        self.add(self._glyphs[marker])

    def is_token(self, marker: str) -> bool:
        """True if the marker is or holds a token, so that no text can spell it."""
        return self._form(marker) != marker

    @property
    def held(self) -> str:
        """The text that has arrived and has not been read."""
        return self._text[self._at :].translate(self._spellings)

    def start_recording(self) -> None:
        self._tape, self._recording = [], True

    def stop_recording(self) -> str:
        """Return all that was read since `start_recording`."""
        self._recording = False
        return "".join(self._tape)

    @property
    def has_recorded_line_break(self) -> bool:
        """True if the recording ends with a line break, and perhaps an indent."""
        return "".join(self._tape).rstrip(" \t").endswith("\n")

    def until(self, markers: Iterable[str], sink: Sink) -> Reading[str | None]:
        """Pass text to `sink` up to the first marker, which is left unread. None at the end."""
        wanted = {self._form(marker): marker for marker in markers}
        whole, partial = marker_patterns(tuple(wanted))
        longest = max(map(len, wanted), default=0)
        while True:
            stop = found = whole.search(self._text, self._at)
            near_end = max(self._at, len(self._text) - longest)
            if not (self.ended or (found and found.start() < near_end)):
                # A marker that is still arriving comes before any that it would hold.
                begun = partial.search(self._text, near_end)
                if begun and not (found and found.start() < begun.start()):
                    stop, found = begun, None
            if text := self._take(stop.start() if stop else len(self._text)):
                sink(text)
            if found or self.ended:
                return wanted[found[0]] if found else None
            yield

    def peek(self, *markers: str) -> Reading[str | None]:
        """Return the longest of these markers that comes next, and leave it unread."""
        wanted = {self._form(marker): marker for marker in markers}
        while not self.ended and any(map(self._may_grow_into, wanted)):
            yield
        found = [form for form in wanted if self._text.startswith(form, self._at)]
        return wanted[max(found, key=len)] if found else None

    def peek_past(self, marker: str, run: re.Pattern[str]) -> Reading[str]:
        """Return the run of characters after a marker that `peek` has found. Both stay unread."""
        while True:
            found = run.match(self._text, self._at + len(self._form(marker)))
            assert found
            if self.ended or found.end() < len(self._text):
                return found[0]
            yield

    def skip(self, marker: str) -> None:
        """Read a marker that `until` or `peek` has just found."""
        self._take(self._at + len(self._form(marker)))

    def accept(self, *markers: str) -> Reading[str | None]:
        """Read and return the longest of these markers that comes next, if one does."""
        if marker := (yield from self.peek(*markers)):
            self.skip(marker)
        return marker

    def expect(self, *pieces: str) -> Reading[None]:
        """Read this markup, with any white space before each piece."""
        for piece in pieces:
            yield from self.span(SPACE)
            if not (piece.isspace() or (yield from self.accept(piece))):
                raise MangledError

    def stream(self, run: re.Pattern[str], sink: Sink) -> Reading[None]:
        """Pass on a run of characters. `run` is a pattern for one character, with a star."""
        while True:
            found = run.match(self._text, self._at)
            if text := self._take(found.end() if found else self._at):
                sink(text)
            if self.ended or self._at < len(self._text):
                return
            yield

    def span(self, run: re.Pattern[str]) -> Reading[str]:
        """Read and return a run of characters, as `stream` finds it."""
        parts: list[str] = []
        yield from self.stream(run, parts.append)
        return "".join(parts)

    def character(self) -> Reading[str]:
        """Read the next character, or a token's spelling. The result is empty at the end."""
        while self._at == len(self._text) and not self.ended:
            yield
        return self._take(min(self._at + 1, len(self._text)))

    def at_end(self) -> Reading[bool]:
        while self._at == len(self._text) and not self.ended:
            yield
        return self._at == len(self._text)

    def at_intended_end(self) -> Reading[bool]:
        """True if the model itself has ended the reply here."""
        return (yield from self.at_end()) and not self.was_cut_short

    def only_remains(self, markers: Sequence[str]) -> Reading[bool]:
        """True if the model ends the reply with just these markers, which are left unread."""
        wanted = "".join("".join(map(self._form, markers)).split())
        while True:
            rest = self._text[self._at : self._at + len(wanted) + _MOST_SPACE + 1]
            bare = "".join(rest.split())
            if not wanted.startswith(bare) or len(rest) - len(bare) > _MOST_SPACE:
                return False
            if self.ended:
                return bare == wanted and not self.was_cut_short
            yield

    def _with_glyphs(self, marker: str) -> str:
        return "".join(self._glyphs.get(part, part) for part in split_at(marker, self._glyphs))

    def _may_grow_into(self, form: str) -> bool:
        left = len(self._text) - self._at
        return left < len(form) and form.startswith(self._text[self._at :])

    def _take(self, end: int) -> str:
        text, self._at = self._text[self._at : end], end
        if not text.isascii():
            text = text.translate(self._spellings)
        if self._recording:
            self._tape.append(text)
        return text


@lru_cache(maxsize=256)
def marker_patterns(markers: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return two patterns: for a whole marker, and for the start of one at the end of the text."""
    beginnings = {marker[:size] for marker in markers for size in range(1, len(marker))}
    choices = (sorted(markers, key=len, reverse=True), beginnings)
    whole, partial = ("|".join(map(re.escape, each)) or "(?!)" for each in choices)
    return re.compile(whole), re.compile(rf"(?:{partial})\Z")
