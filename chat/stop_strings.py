"""End an answer at the first stop string, and leave that string out."""

from collections.abc import Sequence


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
