"""Turn what the readers find into events, with the white space around markup left out."""

import secrets
from collections.abc import Callable

from ...storage.json_text import to_json
from .events import CallAbandoned, CallArguments, CallStart, Content, Delta, Reasoning, ToolCall

STREAMED_PAST = 128
"""Arguments shorter than this are held until the call is whole, since a stream has no undo."""


class Prose:
    """Collects the text of the thought or of the answer."""

    def __init__(self, emit: Callable[[str], None], lead: str, *, holds_space: bool) -> None:
        """`lead` is dropped from the start. With `holds_space`, space waits for more text."""
        self._emit, self._lead, self._holds_space = emit, lead, holds_space
        self._space: list[str] = []
        self._parts: list[str] = []

    @property
    def begun(self) -> bool:
        return bool(self._parts)

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def add(self, text: str) -> None:
        if not (self._parts or self._space):
            text = text.lstrip(self._lead)
        if body := text.rstrip() if self._holds_space else text:
            self._space.append(body)
            self.flush()
        if len(body) < len(text):
            self._space.append(text[len(body) :])

    def flush(self) -> None:
        if self._space:
            self._parts.append("".join(self._space))
            self._space = []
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
        self.started_calls = 0
        self.whole_calls = 0

    def _emitter(self, kind: type[Content | Reasoning]) -> Callable[[str], None]:
        return lambda text: self.events.append(kind(text))


class Call:
    """A tool call that is being read. Readers write its arguments without the last brace."""

    def __init__(self, output: ParserOutput, name: str | None = None) -> None:
        self.name = name
        self._output = output
        self._id = f"call_{secrets.token_hex(12)}"
        self._index: int | None = None
        self._parts: list[str] = []
        self._sent = self._size = 0

    @property
    def has_arguments(self) -> bool:
        return self._size > len("{")

    def write(self, text: str) -> None:
        self._parts.append(text)
        self._size += len(text)
        if self._size > STREAMED_PAST and self.name:
            self._send(self.name)

    def write_escaped(self, text: str) -> None:
        """Write text that is part of a JSON string."""
        self.write(to_json(text)[1:-1])

    def complete(self) -> None:
        assert self.name
        self._parts.append("}")
        self._send(self.name)
        self._output.events.append(ToolCall(self._id, self.name, "".join(self._parts)))
        self._output.whole_calls += 1

    def abandon(self) -> None:
        if self._index is not None:
            self._output.events.append(CallAbandoned(self._index))

    def _send(self, name: str) -> None:
        output = self._output
        if self._index is None:
            self._index = output.started_calls
            output.started_calls += 1
            output.events.append(CallStart(self._index, self._id, name))
        output.events.append(CallArguments(self._index, "".join(self._parts[self._sent :])))
        self._sent = len(self._parts)
