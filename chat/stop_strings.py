"""End an answer at the first of some strings, which is never shown."""

from collections.abc import Sequence


class StopStrings:
    def __init__(self, strings: Sequence[str]) -> None:
        self._strings = strings
        self._longest = max(map(len, strings), default=0)
        self._held = ""
        self.found: str | None = None

    def feed(self, text: str) -> str:
        """What can be shown now."""
        if not self._strings:
            return text
        text = self._held + text
        # The one that ends first, so that the result does not depend on how the text was split.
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
        """What was held, now that no more text can follow it."""
        text, self._held = self._held, ""
        return text
