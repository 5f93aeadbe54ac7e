"""Read arguments that are keys and raw values between tags."""

import re

from ..formats.syntax import FILLER, Calls, Pieces, Tags, solid
from .call import Call
from .markup import WORD, skip_double
from .scanner import GLYPHS, SPACE, MangledError, Reading, Scanner, require

_KEY_WORD = re.compile(rf"[^<>\s{GLYPHS}]{{0,128}}")


class TagReader:
    """Reads the arguments of one call."""

    def __init__(self, scanner: Scanner, tags: Tags, syntax: Calls, call: Call) -> None:
        """The markup after the arguments is left unread."""
        self._scanner, self._tags, self._call = scanner, tags, call
        self._lead, self._tail = _markers(syntax.lead), solid(syntax.tail)
        self._inner = _markers((tags.key_open, *tags.key_close, tags.value_close))
        self._markers = (*self._lead, *self._inner, *_markers(self._tail))
        self._key = re.compile(rf"[^<>\n{re.escape(tags.key_close[0][0])}{GLYPHS}]*")
        self._gap = "".join(tags.gap)
        self._wrong_closers = self._forms_of_wrong_closers()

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
        yield from self._skip_strays()
        if (yield from scanner.accept(opener)):
            yield from skip_double(scanner, opener, self._call)
        elif found := (yield from self._marker_and_key()):
            scanner.skip(found[0])
            self._call.slip(f"{found[0]} stood for {opener}")
        elif (yield from self._at_bare_key()):
            self._call.slip(f"{opener} was missing")
        else:
            return None
        return (yield from scanner.span(self._key)).strip()

    def _skip_strays(self) -> Reading[None]:
        """Read the space before an argument or the call's end, and markers that mean nothing."""
        scanner = self._scanner
        yield from scanner.span(SPACE)
        while stray := (yield from self._stray()):
            scanner.skip(stray)
            self._call.slip(f"{stray} was out of place")
            yield from scanner.span(SPACE)

    def _stray(self) -> Reading[str | None]:
        scanner, opener = self._scanner, self._tags.key_open
        marker = yield from scanner.peek(*self._lead, *self._inner)
        if marker is None or (marker != opener and (yield from self._marker_and_key())):
            return None
        if marker != opener and marker not in self._lead:
            return marker
        # These begin a key or the next call, unless other markup comes at once.
        following = self._tail[:1] if marker == opener else (opener, *self._tail[:1])
        forms = (marker + gap + each for each in following for gap in ("", self._gap))
        return marker if (yield from scanner.peek(*forms)) else None

    def _marker_and_key(self) -> Reading[tuple[str, str] | None]:
        """Return any marker that comes next and the key after it, if one does. Both stay unread."""
        scanner = self._scanner
        if not (marker := (yield from scanner.peek(*self._markers))):
            return None
        key = yield from scanner.peek_past(marker, _KEY_WORD)
        is_key = key and (yield from scanner.peek(marker + key + self._tags.key_close[0]))
        return (marker, key) if is_key else None

    def _at_bare_key(self) -> Reading[bool]:
        if (yield from self._scanner.peek(*self._tail)):
            return False
        keys = (key + self._tags.key_close[0] for key in self._call.expected.keys)
        return bool((yield from self._scanner.peek(*keys)))

    def _key_close(self) -> Reading[None]:
        """Read up to the value. If the last marker is missing, spaces there are the value's own."""
        scanner, tags, call = self._scanner, self._tags, self._call
        space = usual = ""
        for place, piece in enumerate(tags.key_close, 1):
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
            elif (yield from self._accept_in_place_of(piece, tags.key_close[place:])):
                space = usual = ""
            else:
                call.slip(f"{piece} was missing")
        if space:
            call.write(space.removeprefix(usual or tags.padding))
        elif tags.padding:
            yield from scanner.accept(tags.padding)

    def _accept_in_place_of(self, piece: str, later: Pieces) -> Reading[bool]:
        """Read a wrong marker where `piece` is due. `later` is the rest of the key's markup."""
        scanner = self._scanner
        marker = yield from scanner.peek(*self._markers)
        if marker is None:
            return False
        spaced = marker + self._gap
        if marker in later and not (yield from scanner.peek(spaced + marker)):
            return False
        ends = (spaced + each for each in (self._tags.key_open, *self._tail[:1]))
        if marker == self._tags.value_close and (yield from scanner.peek(*ends)):
            return False  # it closes an empty value
        require(not (yield from self._marker_and_key()))  # the whole value is missing
        scanner.skip(marker)
        self._call.slip(f"{marker} stood for {piece}")
        return True

    def _value(self) -> Reading[None]:
        scanner, tags, call = self._scanner, self._tags, self._call
        closers = (tags.padding + tags.value_close, tags.value_close)
        next_key = self._after_unclosed(tags.key_open)
        ends = self._after_unclosed(self._tail[0]) if self._tail else ()
        markers, holds_end = (*closers, *next_key, *ends, *self._wrong_closers), False
        while found := (yield from scanner.until(markers, call.write)):
            if found in closers:
                if (yield from self._closes_value(found)):
                    return
            elif wrong := self._wrong_closers.get(found):
                scanner.skip(wrong)
                if (yield from self._at_next_key_or_end()):
                    require(not holds_end)
                    return call.slip(f"{wrong.strip()} stood for {tags.value_close}")
                call.write(wrong)
            elif found in next_key or (yield from self._ends_reply(found)):
                # After a call's end, this could be the next call's key, or text in this value.
                require(not holds_end)
                return call.slip(f"{tags.value_close} was missing")
            else:
                holds_end = True
        raise MangledError

    def _forms_of_wrong_closers(self) -> dict[str, str]:
        """Map the forms in which a wrong marker would close a value to that padded marker."""
        tags = self._tags
        return {
            tags.padding + marker + self._gap + following: tags.padding + marker
            for marker in self._markers
            for following in (tags.key_open, *self._tail[:1])
            if marker != tags.value_close and (marker != following or marker == tags.key_open)
        }

    def _at_next_key_or_end(self) -> Reading[bool]:
        scanner = self._scanner
        is_key = yield from scanner.peek(self._gap + self._tags.key_open)
        return bool(is_key) or (yield from scanner.only_remains(self._tail))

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
            or (yield from self._at_misplaced_marker())
        ):
            return True
        self._call.write(closer + space)
        return False

    def _at_misplaced_marker(self) -> Reading[bool]:
        """True if a marker comes, and then a known key, a key's marker or just the call's end."""
        scanner = self._scanner
        if found := (yield from self._marker_and_key()):
            return found[1] in self._call.expected.keys
        if not (marker := (yield from scanner.peek(*self._lead, *self._inner))):
            return False
        return bool(
            (yield from scanner.peek(marker + self._gap + self._tags.key_open))
            or (yield from scanner.only_remains([marker, *self._tail]))
            or (yield from scanner.only_remains([marker]))
        )

    def _ends_reply(self, found: str) -> Reading[bool]:
        """True if only the call's last markup is left. Otherwise `found` joins the value."""
        if (yield from self._scanner.only_remains(self._tail)):
            return True
        self._scanner.skip(found)
        self._call.write(found)
        return False


def _markers(pieces: Pieces) -> Pieces:
    """Leave out the pieces that ordinary text is full of, such as a lone bracket."""
    return tuple(piece for piece in solid(pieces) if len(piece) > 1)
