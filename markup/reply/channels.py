"""A reply made of messages with headers, as in harmony."""

import re
from collections.abc import Mapping
from typing import Any

from ..syntax import Channels, Format
from ..tools import NAME_CHARACTERS
from .calls import CallReader
from .output import Output
from .scanner import SPACE, Reading, Scanner

_MAX_HEADER = 256


def read_channels(
    scanner: Scanner, output: Output, format: Format, tools: Mapping[str, Any]
) -> Reading[None]:
    syntax = format.channels
    assert syntax
    boundaries = (syntax.end, syntax.start, syntax.channel)
    beginnings = (syntax.start, syntax.channel, syntax.constrain, syntax.message, syntax.recipient)
    while True:
        output.thinking = False
        space = yield from scanner.span(SPACE)
        if (yield from scanner.at_end()):
            return
        channel, recipient, header, body = syntax.answer, None, "", space
        if (yield from scanner.peek(*beginnings, syntax.role)):
            header, body = yield from _read_header(scanner, syntax)
            channel, recipient = _addressed(header, syntax)
            header = space + header

        output.thinking = channel == syntax.thought and not recipient
        prose = output.reasoning if output.thinking else output.content
        if recipient and tools and not body:
            yield from CallReader(scanner, output, format, tools).read(recipient, header)
        else:
            prose.new_line()
            prose.add(header + body if recipient else body)
        if (yield from scanner.until(boundaries, prose.add)) is None:
            return
        yield from scanner.accept(syntax.end)


def _read_header(scanner: Scanner, syntax: Channels) -> Reading[tuple[str, str]]:
    """The header, and any of the body that was read in search of the header's end."""
    header = ""
    while len(header) < _MAX_HEADER:
        next_message = [syntax.start] if syntax.channel in header else []
        if (yield from scanner.peek(syntax.end, "{", *next_message)):
            break
        if (yield from scanner.accept(syntax.message)):
            return header + syntax.message, ""
        if not (character := (yield from scanner.character())):
            break
        header += character
        if character == "\n" and syntax.channel not in header:
            break
    known = _known_words(syntax).match(header)
    assert known
    is_prose = not (syntax.recipient in known[0] or "<" in known[0])
    end = 0 if is_prose else known.end()
    # What a length limit leaves of a channel's name is no text.
    is_stump = known[0].endswith(syntax.channel) and any(
        name.startswith(header[end:]) for name in (syntax.thought, syntax.aside, syntax.answer)
    )
    is_stump |= known[0].endswith(syntax.start) and syntax.role.startswith(header[end:])
    return header[:end], "" if is_stump else header[end:]


def _known_words(syntax: Channels) -> re.Pattern[str]:
    start, channel, constrain = map(re.escape, (syntax.start, syntax.channel, syntax.constrain))
    return re.compile(
        rf"(?:{start}|{syntax.role})*(?:\s*(?:"
        rf"{channel}\s*(?:{syntax.thought}|{syntax.aside}|{syntax.answer})?"
        rf"|{syntax.recipient}[{NAME_CHARACTERS}]+(?:\s+json)?"
        rf"|{constrain}\s*(?i:json)?))*[ \n]*"
    )


def _addressed(header: str, syntax: Channels) -> tuple[str, str | None]:
    """The channel, and the tool if the message is for one."""
    is_thought = header.rpartition(syntax.channel)[2].lstrip().startswith(syntax.thought)
    found = re.search(rf"(?<![\w.]){syntax.recipient}([{NAME_CHARACTERS}]+)", header)
    found = found or re.search(
        rf"{syntax.recipient}({syntax.namespace}[{NAME_CHARACTERS}]+)", header
    )
    recipient = found[1].removeprefix(syntax.namespace) if found else None
    is_for_tool = recipient not in (None, "", syntax.role, "user")
    return syntax.thought if is_thought else syntax.answer, recipient if is_for_tool else None
