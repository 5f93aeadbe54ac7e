"""Read tool calls. One that is mangled, cut off or only mentioned is given back as its text.

A call with a missing, doubled or misplaced marker is recovered only if its tool is declared, each
key is in the schema, each value fits, and no required key is missing. One that lacks its first
marker must also begin a line and end the reply.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, assert_never

from ..formats.syntax import (
    BareJson,
    Calls,
    Format,
    Group,
    Literals,
    NamedJson,
    Pieces,
    Tags,
    solid,
)
from ..messages.tools import NAME_CHARACTERS, is_tool_name
from ..schema.expected import Expected
from .call import Call
from .json_object import read_named_object, read_object
from .literals import LiteralReader
from .markup import read_markup
from .output import ParserOutput
from .scanner import SPACE, MangledError, Reading, Scanner, require
from .tags import TagReader

_BLANKS = re.compile(r"[ \t\r]*")
_IN_TAG = re.compile(r"[^>\s]{0,64}")
_IN_SENTENCE = tuple(".,;:)\"'")
_IN_ARGUMENTS = tuple(',:"{}[]()')


class CallReader:
    """Reads tool calls in one format's syntax."""

    def __init__(
        self,
        scanner: Scanner,
        output: ParserOutput,
        format: Format,
        tools: Mapping[str, Any],
        *,
        needs_opener: bool,
    ) -> None:
        """`tools` maps each declared name to the schema of its parameters."""
        assert format.calls
        self._scanner, self._output, self._syntax = scanner, output, format.calls
        self._tools = {name: Expected(schema) for name, schema in tools.items()}
        self._markers, self._is_generic = format.markers, format.is_generic
        # Kimi writes a colon and a number after the name.
        after_name = re.escape("".join(self._syntax.middle)[:1] or " ")
        self._name = re.compile(f"(?:(?!{after_name})[{NAME_CHARACTERS}])*")

        lead = solid(self._syntax.lead)
        is_json = isinstance(self._syntax.arguments, NamedJson)
        body = ("{",) if is_json else tuple(tools)
        self.openers = self._syntax.openers
        """The markers that begin a call anywhere, if the format has any."""
        self.message_openers = () if lead else body
        """Otherwise, what a message that is a call begins with."""
        is_fenced = "```" in "".join(lead[1:2])  # without its opener, such a call is an example
        self.line_openers = () if needs_opener or is_fenced or not lead else lead[1:2] or body
        """What a line begins with, if it is a call that has lost its first marker."""

        self._calls: list[Call] = []
        self._in_thought = self._is_doubtful = self._is_in_sentence = False
        self._only_calls_may_follow = False

    def read(self, name: str | None = None, header: str = "") -> Reading[bool]:
        """Read from the call's first marker, its name or the end of `header`. True if whole."""
        scanner, output = self._scanner, self._output
        context = output.prose.context
        self._is_in_sentence = context.is_in_sentence and not header
        lacks_opener = bool(self.openers) and not (yield from scanner.peek(*self.openers))
        is_sequel = lacks_opener and self._only_calls_may_follow
        # Such a call may be an example. It is one that the model makes if the reply ends with it.
        is_in_code = bool(self.openers) and context.is_in_code
        self._is_doubtful = is_in_code or (lacks_opener and not is_sequel)
        self._in_thought, output.thinking, output.calling = output.thinking, False, True
        self._calls, self._only_calls_may_follow = [], False
        scanner.start_recording()
        try:
            is_left_open = yield from self._group(name)
            while self._is_doubtful and not (yield from self._reply_ends()):
                yield from self._group(None)
            space = yield from scanner.span(_BLANKS)
            require(not (self._is_in_sentence and (yield from self._sentence_goes_on(space))))
        except MangledError:
            if is_sequel:
                self._calls[-1].abandon()
                output.is_over = True
            else:
                yield from self._give_back(header)
            return False
        self._only_calls_may_follow = is_left_open or (self._is_generic and not self._in_thought)
        self._complete()
        scanner.stop_recording()
        output.calling = False
        if self._only_calls_may_follow:
            output.is_over = yield from self._prose_follows()
        return True

    def _prose_follows(self) -> Reading[bool]:
        """A model that does not know where its call ends goes on to invent the result."""
        scanner = self._scanner
        yield from scanner.span(SPACE)
        markup = (*self.openers, *self.line_openers, *self._markers)
        return not ((yield from scanner.at_end()) or (yield from scanner.peek(*markup)))

    def _give_back(self, header: str) -> Reading[None]:
        output, call = self._output, self._calls[-1]
        call.abandon()
        # A thought may only mention the marker, and even a tool's name after it.
        was_meant = call.name in self._tools and not (self._is_doubtful or call.is_checked)
        was_meant = was_meant and (bool(call.keys) or (yield from self._scanner.at_end()))
        output.thinking, output.calling = self._in_thought and not was_meant, False
        output.prose.add(header + self._scanner.stop_recording())

    def _complete(self) -> None:
        for call in self._calls:
            call.complete()
        self._calls, self._in_thought = [], False

    def _new_call(self) -> Call:
        self._calls.append(Call(self._output, self._tools, may_stream=not self._is_doubtful))
        return self._calls[-1]

    def _group(self, name: str | None) -> Reading[bool]:
        """Read one call, or all that share their outer markers. True if text runs on from it."""
        scanner, syntax, call = self._scanner, self._syntax, self._new_call()
        call.name = name
        is_bare = self._is_doubtful and not (yield from self._at_markup())
        opener = yield from scanner.peek(*self.openers)
        is_other = opener == syntax.other_opener
        lead = (syntax.other_opener, *syntax.lead[1:]) if is_other else syntax.lead
        yield from read_markup(scanner, lead, call)
        if isinstance(syntax.arguments, NamedJson) and syntax.lead and not syntax.group:
            yield from scanner.span(SPACE)
            if (yield from scanner.accept("[")):
                call.slip("it was in a list")
                syntax = _as_list(syntax)
        is_whole = yield from self._name_and_arguments(syntax, call)
        is_closed = yield from read_markup(scanner, syntax.closing, call)
        while syntax.group and (yield from self._another_follows(syntax, syntax.group)):
            call.check()
            if not self._is_doubtful:
                self._complete()
                scanner.start_recording()
            call = self._new_call()
            yield from read_markup(scanner, (*syntax.group.between, *syntax.opening), call)
            is_whole = yield from self._name_and_arguments(syntax, call)
            is_closed = yield from read_markup(scanner, syntax.closing, call)
        if syntax.group and solid(syntax.group.closing):
            is_closed = yield from read_markup(scanner, syntax.group.closing, call)
        if is_bare and len(call.slips) > 1:  # so little markup is a call only as the whole answer
            require(call.keys and not self._output.content.begun)
        is_left_open = not (is_closed or (yield from self._ends_without_closer()))
        if is_left_open:
            require(is_whole and (yield from self._may_run_on()))
        elif not solid(syntax.tail):
            yield from self._require_end_of_line()
        call.check()
        return is_left_open

    def _ends_without_closer(self) -> Reading[bool]:
        """True if the next call or the reply's end comes, also after an opener used as a closer."""
        scanner = self._scanner
        opener = yield from scanner.peek(*self.openers)
        if opener and (yield from scanner.only_remains([opener])):
            scanner.skip(opener)
        return bool(opener) or (yield from scanner.at_intended_end())

    def _may_run_on(self) -> Reading[bool]:
        """True if a call with no closer was meant, and what follows is not more of it."""
        scanner = self._scanner
        if not self.openers or self._is_doubtful or self._in_thought:
            return False
        if (yield from scanner.peek("<")):  # this may be the closer, which a limit then cuts
            yield from scanner.peek_past("<", _IN_TAG)
        if scanner.was_cut_short:
            return False
        if self._is_in_sentence and not scanner.has_recorded_line_break:
            return False
        found = yield from scanner.peek(*_IN_ARGUMENTS, *self.line_openers)
        return found is None or found in self.line_openers

    def _at_markup(self) -> Reading[bool]:
        """True if the call begins with something that prose would not hold."""
        found = yield from self._scanner.peek(*self.openers, *self.line_openers)
        return found in self.openers or (found or "").startswith("<")

    def _name_and_arguments(self, syntax: Calls, call: Call) -> Reading[bool]:
        """True if the model has marked the end of the arguments."""
        scanner, coding, first_key = self._scanner, syntax.arguments, None
        if not (call.name or isinstance(coding, NamedJson)):
            yield from scanner.span(SPACE)
            name = yield from scanner.span(self._name)
            if not syntax.lead:  # only its place on a line of its own makes it a call
                require("\n" in (yield from scanner.span(SPACE)))
            elif isinstance(coding, Tags) and name not in self._tools:
                name, first_key = yield from self._name_and_key(name, coding, call)
            self._set_name(call, name)
        yield from self._markup(syntax.middle, call)
        match coding:
            case BareJson():
                yield from read_object(scanner, call)
            case NamedJson():
                has_arguments = yield from read_named_object(
                    scanner, coding, call, lambda name: self._set_name(call, name)
                )
                require(has_arguments or (syntax.lead and not self._is_doubtful))
                return (yield from self._markup(("}",), call))
            case Tags():
                yield from TagReader(scanner, coding, syntax, call).read(first_key)
                return bool((yield from scanner.peek(*solid(syntax.tail))))
            case Literals():
                reader = LiteralReader(scanner, coding, call.write)
                yield from reader.read_arguments(call.begin)
                if reader.met_plain_quotes:
                    call.slip("it had plain quotes")
            case unknown:
                assert_never(unknown)
        return True

    def _markup(self, pieces: Pieces, call: Call) -> Reading[bool]:
        """A call with no marker before it is told from prose by its shape, which must be exact."""
        if self.openers:
            return (yield from read_markup(self._scanner, pieces, call))
        yield from self._scanner.expect(*pieces)
        return True

    def _name_and_key(self, text: str, tags: Tags, call: Call) -> Reading[tuple[str, str | None]]:
        """Split a name that runs into its first key, if that can be done in just one way."""
        splits = [
            (name, text[len(name) :])
            for name, expected in self._tools.items()
            if text.startswith(name) and text[len(name) :] in expected.keys
        ]
        has_middle = bool(self._syntax.middle)
        if has_middle or len(splits) != 1 or not (yield from self._scanner.peek(tags.key_close[0])):
            return text, None
        call.slip(f"{tags.key_open} was missing")
        return splits[0]

    def _set_name(self, call: Call, name: str) -> None:
        """An undeclared tool is left for the client to refuse, in a call that is beyond doubt."""
        is_certain = self.openers and not (self._in_thought or call.slips)
        require(is_tool_name(name) if is_certain else name in self._tools)
        call.name = name

    def _another_follows(self, syntax: Calls, group: Group) -> Reading[bool]:
        scanner = self._scanner
        space = yield from scanner.span(SPACE)
        if (yield from scanner.peek(*solid(group.closing))) or (yield from scanner.at_end()):
            return False
        starts = solid((*group.between, *syntax.opening))
        return bool((yield from scanner.peek(*starts))) if starts else "\n" in space

    def _require_end_of_line(self) -> Reading[None]:
        """Where no marker ends a call, it ends with its line or its message."""
        scanner = self._scanner
        yield from scanner.span(_BLANKS)
        ends = ("\n", *self._markers, *self.openers)
        require((yield from scanner.at_end()) or (yield from scanner.peek(*ends)))

    def _reply_ends(self) -> Reading[bool]:
        """After a doubtful call, only the end of the reply or another call may come."""
        yield from self._scanner.span(SPACE)
        if (yield from self._scanner.at_intended_end()):
            return True
        require((yield from self._scanner.peek(*self.openers, *self.line_openers)))
        return False

    def _sentence_goes_on(self, space: str) -> Reading[bool]:
        scanner = self._scanner
        if (yield from scanner.at_end()) or (yield from scanner.peek("\n", *self.openers)):
            return False
        return bool(space or (yield from scanner.peek(*_IN_SENTENCE)))


def _as_list(syntax: Calls) -> Calls:
    """Return the syntax of a JSON list of calls, inside the markers of one."""
    group = Group(opening=syntax.opening, between=(",",), closing=("]", *syntax.closing))
    return replace(syntax, opening=(), closing=(), group=group)
