"""Show one reply as it arrives: for a person, for a pipe, or as JSON."""

import json
import re

from ..chat import Content, Reasoning, Reply, ToolCall
from ..chat.events import Event
from ..report.documents import json_document
from .terminal import write_aside, write_reply

# What JSON leaves raw, but a terminal obeys or UTF-8 cannot hold.
_UNSAFE = re.compile(r"[\x7f-\x9f\ud800-\udfff]")


class PlainDisplay:
    """Writes the answer, and a line of JSON for each call, to stdout. Thoughts go to stderr."""

    def __init__(self, *, show_reasoning: bool) -> None:
        self._show_reasoning = show_reasoning
        self._in_thought = False
        self._last_written = ""

    def show(self, event: Event) -> None:
        if isinstance(event, Reasoning):
            if self._show_reasoning:
                self._end_text()
                self._in_thought = True
                write_aside(event.text)
            return
        self._end_thought()
        match event:
            case Content():
                self._text(event.text)
            case ToolCall():
                self._end_text()
                self._call(event)
            case Reply() if not (event.content or event.tool_calls):
                write_reply("\n")
            case _:
                pass

    def close(self) -> None:
        self._end_thought()
        self._end_text()

    def _text(self, text: str) -> None:
        self._last_written = text
        write_reply(text)

    def _end_text(self) -> None:
        if self._last_written and not self._last_written.endswith("\n"):
            write_reply("\n")
        self._last_written = ""

    def _call(self, call: ToolCall) -> None:
        _write_json({"name": call.name, "arguments": json.loads(call.arguments)})

    def _end_thought(self) -> None:
        if self._in_thought:
            self._in_thought = False
            write_aside("\n\n")


class JsonDisplay(PlainDisplay):
    """Writes the whole reply as one JSON object, when it ends."""

    def show(self, event: Event) -> None:
        if isinstance(event, Reply):
            _write_json(json_document(event))


def _write_json(value: object) -> None:
    text = json.dumps(value, ensure_ascii=False)
    write_reply(_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n")
