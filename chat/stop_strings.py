"""End an answer at the first stop string, which is left out, or at a line that an editor chose."""

import time
from collections.abc import Sequence

from .request import Request


class StopStrings:
    """Finds stop strings in streamed text, and holds back text that may begin one."""

    def __init__(self, strings: Sequence[str]) -> None:
        self._strings = strings
        self._longest = max(map(len, strings), default=0)
        self._held = ""
        self.found: str | None = None

    def feed(self, text: str) -> str:
        """Add text, and return the part that is safe to show."""
        if not self._strings:
            return text
        text = self._held + text
        # Take the one that ends first, so that it does not matter how the text was split.
        hits = [(at + len(s), at, s) for s in self._strings if (at := text.find(s)) >= 0]
        if hits:
            _, at, self.found = min(hits)
            self._held = ""
            return text[:at]
        starts = range(max(len(text) - self._longest + 1, 0), len(text))
        may_stop = (n for n in starts if any(s.startswith(text[n:]) for s in self._strings))
        keep = next(may_stop, len(text))
        self._held = text[keep:]
        return text[:keep]

    def release(self) -> str:
        """Return the text that was held back. Call this when the reply has ended."""
        text, self._held = self._held, ""
        return text


class LineStops(StopStrings):
    """Also ends the answer by its lines' indentation and its time. `found` is then empty."""

    def __init__(self, request: Request) -> None:
        super().__init__(request.stop_strings)
        self._least_indent, self._seconds = request.least_indent, request.line_seconds
        self._indent: int | None = None  # while a later line has only its indentation
        self._begun: float | None = None

    def feed(self, text: str) -> str:
        text, now = super().feed(text), time.monotonic()
        self._begun = self._begun or now
        is_late = self._seconds is not None and now - self._begun > self._seconds
        for at, character in enumerate(text):
            if self._indent is not None and character in " \t":
                self._indent += 1
                continue
            is_outside = self._indent is not None and self._indent < self._least_indent
            if is_outside or (is_late and character == "\n"):
                self.found, self._held = "", ""
                return text[:at]
            self._indent = 0 if character == "\n" else None
        return text


def stops_of(request: Request) -> StopStrings:
    """Return a new finder of the places at which a request's answer ends."""
    by_lines = request.least_indent or request.line_seconds is not None
    return LineStops(request) if by_lines else StopStrings(request.stop_strings)
