"""Read a tool call. One that is mangled or cut off is given back as the text that it was."""

import re
from collections.abc import Mapping
from typing import Any, assert_never

from ..syntax import BareJson, Format, Literals, NamedJson, Tags
from ..tools import NAME_CHARACTERS, is_tool_name
from .json_object import read_named_object, read_object
from .literals import LiteralReader
from .output import Call, ParserOutput
from .scanner import SPACE, MangledError, Reading, Scanner
from .tags import read_tags

_NAME = re.compile(f"[{NAME_CHARACTERS}]*")
_BLANKS = re.compile(r"[ \t\r]*")


class CallReader:
    """Reads tool calls in one format's syntax."""

    def __init__(
        self, scanner: Scanner, output: ParserOutput, format: Format, tools: Mapping[str, Any]
    ) -> None:
        """`tools` maps each declared name to the schema of its parameters."""
        assert format.calls
        self._scanner, self._output, self._tools = scanner, output, tools
        self._syntax = format.calls
        self._in_thought = False
        self._line_ends = ("\n", *format.markers)

    def read(self, name: str | None = None, header: str = "") -> Reading[bool]:
        """Read from the call's first marker, its name or the end of `header`. True if whole."""
        scanner, output = self._scanner, self._output
        self._in_thought, output.thinking, output.calling = output.thinking, False, True
        call = Call(output, name)
        scanner.start_recording()
        try:
            yield from scanner.expect(*self._syntax.opening)
            yield from self._name_and_arguments(call)
            while (yield from self._another_follows()):
                call.complete()
                call, self._in_thought = Call(output), False
                scanner.start_recording()
                yield from self._name_and_arguments(call)
            yield from self._closing()
        except MangledError:
            call.abandon()
            # A thought may only mention the marker, and even a tool's name after it.
            was_meant = call.name in self._tools and (
                call.has_arguments or (yield from scanner.at_end())
            )
            output.thinking, output.calling = self._in_thought and not was_meant, False
            prose = output.reasoning if output.thinking else output.content
            prose.add(header + scanner.stop_recording())
            return False
        call.complete()
        scanner.stop_recording()
        output.calling = False
        return True

    def _name_and_arguments(self, call: Call) -> Reading[None]:
        scanner, syntax = self._scanner, self._syntax
        if not (call.name or isinstance(syntax.arguments, NamedJson)):
            yield from scanner.span(SPACE)
            call.name = yield from scanner.span(_NAME)
            if not syntax.opening:  # only its place on a line of its own makes it a call
                space = yield from scanner.span(SPACE)
                _require(call.name in self._tools and "\n" in space)
            self._check_name(call)
        yield from scanner.expect(*syntax.middle)
        match syntax.arguments:
            case BareJson():
                yield from read_object(scanner, call)
            case NamedJson():
                yield from read_named_object(scanner, call)
                self._check_name(call)
            case Tags() as tags:
                parameters = self._tools.get(call.name or "")
                yield from read_tags(scanner, tags, syntax.closing[0], parameters, call)
            case Literals() as literals:
                yield from LiteralReader(scanner, literals, call).read_arguments()
            case unknown:
                assert_never(unknown)

    def _check_name(self, call: Call) -> None:
        """In a thought the tool must be declared. Elsewhere the client refuses unknown tools."""
        _require(call.name in self._tools if self._in_thought else is_tool_name(call.name))

    def _another_follows(self) -> Reading[bool]:
        if not self._syntax.share_markers:
            return False
        scanner = self._scanner
        space = yield from scanner.span(SPACE)
        closes = yield from scanner.peek(self._syntax.closing[0])
        return "\n" in space and not (closes or (yield from scanner.at_end()))

    def _closing(self) -> Reading[None]:
        scanner = self._scanner
        if self._syntax.closing:
            yield from scanner.expect(*self._syntax.closing)
            return
        # With no marker to end it, a call ends with its line or its message.
        yield from scanner.span(_BLANKS)
        if not (yield from scanner.at_end()):
            _require(bool((yield from scanner.peek(*self._line_ends))))


def _require(condition: bool) -> None:
    if not condition:
        raise MangledError
