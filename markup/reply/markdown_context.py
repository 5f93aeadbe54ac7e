"""Tell whether prose stands in code or in a sentence, where a call would only be a mention."""

import re

_HEAD = 80  # characters of a line: enough to tell whether it is a fence
_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`]*)")


class MarkdownContext:
    """The end of a Markdown text. It is worked out only on demand, and from the new text alone."""

    def __init__(self) -> None:
        self._unread: list[str] = []
        self.add = self._unread.append
        self._fence = self._head = self._last = ""
        self._backticks = 0

    @property
    def is_in_code(self) -> bool:
        self._catch_up()
        return bool(self._fence or self._backticks % 2)

    @property
    def is_in_sentence(self) -> bool:
        """True after a word and a space. A model that makes a call writes no such space."""
        self._catch_up()
        return bool(self._head.strip()) and self._last in " (\"'"

    def _catch_up(self) -> None:
        for index, line in enumerate("".join(self._unread).split("\n")):
            if index:
                self._end_line()
            self._head += line[: _HEAD - len(self._head)]
            self._backticks += line.count("`")
            self._last = line[-1:] or self._last
        self._unread.clear()

    def _end_line(self) -> None:
        if found := _FENCE.fullmatch(self._head):
            fence, label = found.groups()
            if not self._fence:
                self._fence = fence
            elif fence.startswith(self._fence) and not label.strip():
                self._fence = ""
        self._head, self._backticks = "", 0
