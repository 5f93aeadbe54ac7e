"""Read a reply that is made of messages with headers, as in harmony."""

import re
from collections.abc import Mapping
from typing import Any

from ..syntax import Channels, Format
from ..tools import NAME_CHARACTERS
from .calls import CallReader
from .output import ParserOutput
from .scanner import SPACE, Reading, Scanner

_MAX_HEADER = 256
_NAME = f"[{NAME_CHARACTERS}]+"


def read_channels(
    scanner: Scanner, output: ParserOutput, format: Format, tools: Mapping[str, Any]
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
    """Return the header, and any of the body that was read while looking for its end."""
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
    return _unterminated(header, syntax)


def _unterminated(text: str, syntax: Channels) -> tuple[str, str]:
    """Split a header that has no end marker, such as `<|channel|>final Hi`, from its body."""
    found = _known_words(syntax).match(text)
    header = found[0] if found else ""
    body = text[len(header) :]
    if not ("<" in header or syntax.recipient in header):  # prose: "assistants are…"
        return "", text
    channels = (syntax.thought, syntax.aside, syntax.answer)
    for marker, names in ((syntax.channel, channels), (syntax.start, (syntax.role,))):
        if header.endswith(marker) and any(name.startswith(body) for name in names):
            return text, ""  # a limit cut the name short: `<|channel|>analy`
    return header, body


def _known_words(syntax: Channels) -> re.Pattern[str]:
    start, channel, constrain = map(re.escape, (syntax.start, syntax.channel, syntax.constrain))
    return re.compile(
        rf"(?:{start}|{syntax.role})*(?:\s*(?:"
        rf"{channel}\s*(?:{syntax.thought}|{syntax.aside}|{syntax.answer})?"
        rf"|{syntax.recipient}{_NAME}(?:\s+json)?"
        rf"|{constrain}\s*(?i:json)?))*[ \n]*"
    )


def _addressed(header: str, syntax: Channels) -> tuple[str, str | None]:
    """Return the header's channel, and the tool if the message is a call."""
    is_thought = header.rpartition(syntax.channel)[2].lstrip().startswith(syntax.thought)
    found = re.search(rf"(?<![\w.]){syntax.recipient}({_NAME})", header)
    found = found or re.search(rf"{syntax.recipient}({syntax.namespace}{_NAME})", header)
    is_for_tool = found and found[1] not in (syntax.role, "user", syntax.namespace)
    recipient = found[1].removeprefix(syntax.namespace) if found and is_for_tool else None
    return syntax.thought if is_thought else syntax.answer, recipient
