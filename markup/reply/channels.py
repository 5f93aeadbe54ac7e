"""Read a reply that is made of messages with headers, as in harmony."""

import re

from ..formats.syntax import Channels, Format
from ..messages.tools import NAME_CHARACTERS
from .calls import CallReader
from .output import ParserOutput
from .scanner import SPACE, Reading, Scanner

_MAX_HEADER = 256
_NAME = f"[{NAME_CHARACTERS}]+"


def read_channels(
    scanner: Scanner, output: ParserOutput, format: Format, calls: CallReader | None
) -> Reading[None]:
    """Read a whole reply into `output`, one message at a time."""
    syntax = format.channels
    assert syntax
    boundaries = (syntax.end, syntax.start, syntax.channel)
    is_resumed = output.prose.begun
    while is_resumed or (yield from _begin_message(scanner, output, syntax, calls)):
        is_resumed = False
        if (yield from scanner.until(boundaries, output.prose.add)) is None:
            return
        yield from scanner.accept(syntax.end)


def _begin_message(
    scanner: Scanner, output: ParserOutput, syntax: Channels, calls: CallReader | None
) -> Reading[bool]:
    """Read a message's header, and its call if it is one. False at the end of the reply."""
    beginnings = (syntax.start, syntax.channel, syntax.constrain, syntax.message, syntax.recipient)
    output.thinking = False
    space = yield from scanner.span(SPACE)
    if (yield from scanner.at_end()):
        return False
    channel, recipient, header, body = syntax.answer, "", "", space
    if (yield from scanner.peek(*beginnings, syntax.role)):
        header, body = yield from _read_header(scanner, syntax)
        channel, recipient = _addressed(header, syntax)
        header = space + header

    tool = recipient.removeprefix(syntax.namespace)
    if recipient and tool == recipient:
        # Only the model's makers run its built-in tools, so code for one is part of the thought.
        yield from scanner.span(SPACE)
        if not (calls and (yield from scanner.peek("{"))):
            channel, tool = syntax.thought, ""
    output.thinking = channel == syntax.thought and not tool
    if tool and calls and not body:
        yield from calls.read(tool, header)
    else:
        output.prose.new_line()
        output.prose.add(header + body if tool else body)
    return True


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


def _addressed(header: str, syntax: Channels) -> tuple[str, str]:
    """Return the header's channel, and its recipient if that is a tool."""
    is_thought = header.rpartition(syntax.channel)[2].lstrip().startswith(syntax.thought)
    found = re.search(rf"(?<![\w.]){syntax.recipient}({_NAME})", header)
    found = found or re.search(rf"{syntax.recipient}({syntax.namespace}{_NAME})", header)
    is_for_tool = found and found[1] not in (syntax.role, "user", syntax.namespace)
    recipient = found[1] if found and is_for_tool else ""
    return syntax.thought if is_thought else syntax.answer, recipient
