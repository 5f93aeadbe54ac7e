"""One call that is being read: its arguments become JSON, and are held until they are certain."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...storage.json_text import to_json
from ..schema.expected import Expected, spelled
from ..schema.references import ALL_KINDS
from .events import CallAbandoned, CallArguments, CallStart, Recovery, ToolCall
from .json_text import escaped, parse_or_mangled
from .output import ParserOutput
from .scanner import require
from .values import fitted, must_be_string, raw_as_json

STREAMED_PAST = 128
"""A call is held until it is whole or has a string this long, since a stream has no undo."""


@dataclass
class _Argument:
    """A key and its value, as the model wrote them."""

    key: str
    lead: str
    """The JSON between the value and the one before it."""
    is_raw: bool
    """True if the value stood between tags. Otherwise it is JSON."""
    parts: list[str] = field(default_factory=list)
    size: int = 0

    @property
    def text(self) -> str:
        return "".join(self.parts)


class Call:
    """A tool call that is being read. Readers `begin` each argument, and then `write` its value."""

    def __init__(
        self, output: ParserOutput, tools: Mapping[str, Expected], *, may_stream: bool
    ) -> None:
        self.name: str | None = None
        self.keys: list[str] = []
        self.slips: list[str] = []
        """The faults in its markup."""
        self.is_checked = False
        self._output, self._tools, self._may_stream = output, tools, may_stream
        self._id = f"call_{secrets.token_hex(12)}"
        self._index: int | None = None
        self._held: list[_Argument] = []
        self._streamed: _Argument | None = None
        self._retyped: list[str] = []
        self._json = ["{"]
        self._sent = 0

    @property
    def expected(self) -> Expected:
        return self._tools.get(self.name or "") or Expected({})

    def slip(self, cause: str) -> None:
        """Note a fault in the markup. Only a declared tool's schema can vouch for such a call."""
        require(self.name is None or self.name in self._tools)
        self.slips.append(cause)

    def begin(self, key: str, *, lead: str | None = None, is_raw: bool = False) -> None:
        """Begin an argument. `lead` is the model's own JSON before the value."""
        self._end_streamed_value()
        lead = lead or f"{', ' if self.keys else ''}{to_json(key)}: "
        self._held.append(_Argument(key, lead, is_raw))
        self.keys.append(key)

    def write(self, text: str) -> None:
        """Add text to the current argument's value, and stream it once that is safe."""
        if self._streamed:
            self._json.append(escaped(text) if self._streamed.is_raw else text)
            return self._send()
        argument = self._held[-1]
        argument.parts.append(text)
        before, argument.size = argument.size, argument.size + len(text)
        if before <= STREAMED_PAST < argument.size and self._can_stream(argument):
            self._held.pop()
            self._settle()
            self._streamed = argument
            self._json.append(argument.lead + '"' * argument.is_raw)
            self.write(argument.text)
        return None

    def check(self) -> None:
        """End the arguments. Raises MangledError unless they are whole and have one reading."""
        self._end_streamed_value()
        self._settle()
        self._json.append("}")
        arguments = parse_or_mangled("".join(self._json))
        if self.slips:
            require(self.name in self._tools and len(arguments) == len(self.keys))
            require(self.expected.admits(arguments))
        self.is_checked = True

    def complete(self) -> None:
        """Send the rest of the call, and then its ToolCall."""
        assert self.name
        self._send()
        output = self._output
        output.events.append(ToolCall(self._id, self.name, "".join(self._json)))
        output.whole_calls += 1
        if self.slips or self._retyped:
            output.recoveries.append(Recovery(self.name, tuple(self.slips), tuple(self._retyped)))

    def abandon(self) -> None:
        """Tell the client that the call has failed, if part of it was streamed."""
        if self._index is not None:
            self._output.events.append(CallAbandoned(self._index))

    def _can_stream(self, argument: _Argument) -> bool:
        """True if nothing that is yet to come can change this value or the ones before it."""
        if not (self._may_stream and self.name) or self.expected.has_branches:
            return False
        expected = self.expected.member(argument.key, {})
        if argument.is_raw:
            return must_be_string(argument.text, expected)
        is_string = argument.text.startswith('"') and "string" in expected.kinds
        return is_string or (expected.kinds == ALL_KINDS and not expected.keys)

    def _end_streamed_value(self) -> None:
        if self._streamed and self._streamed.is_raw:
            self._json.append('"')
        self._streamed = None

    def _settle(self) -> None:
        """Give each held value its type."""
        held, of_call = self._held, self.expected
        siblings = {
            each.key: each.text.strip() if each.is_raw else spelled(parse_or_mangled(each.text))
            for each in held
            if of_call.has_branches
        }
        for argument in held:
            expected = of_call.member(argument.key, siblings)
            text = raw_as_json(argument.text, expected) if argument.is_raw else argument.text
            if (value := fitted(written := parse_or_mangled(text), expected)) != written:
                text = to_json(value)
                self._retyped.append(argument.key)
            self._json.append(argument.lead + text)
        self._held = []

    def _send(self) -> None:
        output = self._output
        if self._index is None:
            assert self.name
            self._index = output.started_calls
            output.started_calls += 1
            output.events.append(CallStart(self._index, self._id, self.name))
        output.events.append(CallArguments(self._index, "".join(self._json[self._sent :])))
        self._sent = len(self._json)
