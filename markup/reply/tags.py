"""Read arguments that are keys and raw values between tags."""

import re

from ..formats.syntax import FILLER, Pieces, Tags, solid
from .call import Call
from .markup import WORD, skip_double
from .scanner import GLYPHS, SPACE, MangledError, Reading, Scanner, require


class TagReader:
    """Reads the arguments of one call."""

    def __init__(self, scanner: Scanner, tags: Tags, tail: Pieces, call: Call) -> None:
        """`tail` is the markup after the arguments, which is left unread."""
        self._scanner, self._tags, self._tail, self._call = scanner, tags, solid(tail), call
        self._key = re.compile(rf"[^<>\n{re.escape(tags.key_close[0][0])}{GLYPHS}]*")
        self._gap = "".join(tags.gap)

    def read(self, first_key: str | None = None) -> Reading[None]:
        """Read the arguments. `first_key` has been read already, with the tool's name."""
        key = first_key or (yield from self._next_key())
        while key is not None:
            self._call.begin(key, is_raw=True)
            yield from self._key_close()
            yield from self._value()
            key = yield from self._next_key()

    def _next_key(self) -> Reading[str | None]:
        scanner, opener = self._scanner, self._tags.key_open
        yield from scanner.span(SPACE)
        if (yield from scanner.accept(opener)):
            yield from skip_double(scanner, opener, self._call)
        elif (yield from self._at_bare_key()):
            self._call.slip(f"{opener} was missing")
        else:
            return None
        return (yield from scanner.span(self._key)).strip()

    def _at_bare_key(self) -> Reading[bool]:
        if (yield from self._scanner.peek(*self._tail)):
            return False
        keys = (key + self._tags.key_close[0] for key in self._call.expected.keys)
        return bool((yield from self._scanner.peek(*keys)))

    def _key_close(self) -> Reading[None]:
        """Read up to the value. If the last marker is missing, spaces there are the value's own."""
        scanner, tags, call = self._scanner, self._tags, self._call
        space = usual = ""
        for piece in tags.key_close:
            if piece.isspace():
                usual = piece
                continue
            space += yield from scanner.span(SPACE)
            if piece == FILLER:
                yield from scanner.span(WORD)
            elif (yield from scanner.accept(piece)):
                space = usual = ""
                if tags.padding or len(piece) > 1:  # a value may begin with >
                    yield from skip_double(scanner, piece, call)
            else:
                call.slip(f"{piece} was missing")
        if space:
            call.write(space.removeprefix(usual or tags.padding))
        elif tags.padding:
            yield from scanner.accept(tags.padding)

    def _value(self) -> Reading[None]:
        scanner, tags, call = self._scanner, self._tags, self._call
        closers = (tags.padding + tags.value_close, tags.value_close)
        next_key = self._after_unclosed(tags.key_open)
        ends = self._after_unclosed(self._tail[0]) if self._tail else ()
        holds_end = False
        while found := (yield from scanner.until((*closers, *next_key, *ends), call.write)):
            if found in closers:
                if (yield from self._closes_value(found)):
                    return
            elif found in next_key or (yield from self._ends_reply(found)):
                # After a call's end, this could be the next call's key, or text in this value.
                require(not holds_end)
                return call.slip(f"{tags.value_close} was missing")
            else:
                holds_end = True
        raise MangledError

    def _after_unclosed(self, marker: str) -> Pieces:
        """Return the forms in which this marker would follow a value that was not closed."""
        padding = self._tags.padding
        spaced = (padding + self._gap + marker, self._gap + marker)
        return (*spaced, marker) if self._scanner.is_token(marker) else spaced

    def _closes_value(self, closer: str) -> Reading[bool]:
        """Read a closer. One in plain text is part of the value, unless markup follows it."""
        scanner, tags = self._scanner, self._tags
        scanner.skip(closer)
        if (yield from scanner.peek(tags.value_close)):
            require(tags.padding or scanner.is_token(closer))
            yield from skip_double(scanner, tags.value_close, self._call)
        space = yield from scanner.span(SPACE)
        if (
            scanner.is_token(closer)
            or (yield from scanner.peek(tags.key_open, *self._tail))
            or (yield from scanner.at_end())
            or (yield from self._at_bare_key())
        ):
            return True
        self._call.write(closer + space)
        return False

    def _ends_reply(self, found: str) -> Reading[bool]:
        """True if only the call's last markup is left. Otherwise `found` joins the value."""
        if (yield from self._scanner.only_remains(self._tail)):
            return True
        self._scanner.skip(found)
        self._call.write(found)
        return False
