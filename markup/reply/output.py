"""Turn what the readers find into events, with the white space around markup left out."""

from collections.abc import Callable

from .events import Content, Delta, Reasoning, Recovery
from .markdown_context import MarkdownContext


class Prose:
    """Collects the text of the thought or of the answer."""

    def __init__(self, emit: Callable[[str], None], lead: str, *, holds_space: bool) -> None:
        """`lead` is dropped from the start. With `holds_space`, space waits for more text."""
        self._emit, self._lead, self._holds_space = emit, lead, holds_space
        self._space: list[str] = []
        self._parts: list[str] = []
        self.context = MarkdownContext()
        self.begun = False

    def resume(self, text: str) -> None:
        """Go on from text that the prompt already holds."""
        self.context.add(text)
        self.begun = True

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def add(self, text: str) -> None:
        """Add text, and emit all of it but the white space that must wait."""
        if not (self.begun or self._space):
            text = text.lstrip(self._lead)
        self.context.add(text)
        if body := text.rstrip() if self._holds_space else text:
            self._space.append(body)
            self.flush()
        if len(body) < len(text):
            self._space.append(text[len(body) :])

    def flush(self) -> None:
        """Emit the text that is waiting."""
        if self._space:
            self._parts.append("".join(self._space))
            self._space, self.begun = [], True
            self._emit(self._parts[-1])

    def new_line(self) -> None:
        """Add a line break if the next text would otherwise run into the last."""
        if self._parts and not self._space and not self._parts[-1].endswith("\n"):
            self.add("\n")


class ParserOutput:
    """The parser's state, and the events that the caller has not yet taken."""

    def __init__(self, lead: str, *, expects_calls: bool) -> None:
        self.events: list[Delta] = []
        self.reasoning = Prose(self._emitter(Reasoning), " \t\r\n", holds_space=True)
        self.content = Prose(self._emitter(Content), lead, holds_space=expects_calls)
        self.thinking = False
        self.calling = False
        self.is_over = False
        self.started_calls = 0
        self.whole_calls = 0
        self.recoveries: list[Recovery] = []

    @property
    def prose(self) -> Prose:
        return self.reasoning if self.thinking else self.content

    def _emitter(self, kind: type[Content | Reasoning]) -> Callable[[str], None]:
        return lambda text: self.events.append(kind(text))
