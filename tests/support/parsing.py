"""Run the reply parser on text, with no model."""

import json
import re
from typing import NamedTuple

from glmtool.markup.formats.known import FORMATS
from glmtool.markup.reply.events import (
    CallAbandoned,
    CallArguments,
    CallStart,
    Content,
    Reasoning,
    ToolCall,
)
from glmtool.markup.reply.parser import ReplyParser


class Parsed(NamedTuple):
    content: str = ""
    reasoning: str = ""
    calls: list = []  # noqa: RUF012


def tokens_of(text, tokens, cut):
    """`cut` splits the bytes between tokens. A § inside a token's spelling keeps it text."""
    pattern = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)"
    for index, part in enumerate(re.split(f"({pattern})", text)):
        if index % 2:
            yield tokens.index(part), part.encode()
        else:
            yield from ((None, data) for data in cut(part.replace("§", "").encode()))


def whole(data):
    return [data]


def byte_by_byte(data):
    return [data[n : n + 1] for n in range(len(data))]


OVER = object()
"""Follows the events if the parser has ended the reply itself."""


def events(format, text, tokens=(), cut=whole, cut_short=False, **options):
    format = FORMATS[format] if isinstance(format, str) else format
    parser = ReplyParser(format, {name: tokens.index(name) for name in tokens}, **options)
    found = [event for token in tokens_of(text, tokens, cut) for event in parser.feed(*token)]
    return found + parser.finish(cut_short=cut_short) + [OVER] * parser.is_over


def fold(found):
    """It also checks that the pieces of each call add up to that call."""
    calls, streamed, started = [], None, 0
    for event in found:
        match event:
            case CallStart():
                assert (streamed, event.index) == (None, started)
                streamed, started = ToolCall(event.id, event.name, ""), started + 1
            case CallArguments():
                assert event.index == started - 1
                streamed = ToolCall(streamed.id, streamed.name, streamed.arguments + event.text)
            case ToolCall():
                assert event == streamed
                calls.append((event.name, json.loads(event.arguments)))
                streamed = None
            case CallAbandoned():
                assert not _is_json(streamed.arguments)
                streamed = None
    assert streamed is None
    content, reasoning = (
        "".join(event.text for event in found if isinstance(event, kind))
        for kind in (Content, Reasoning)
    )
    return Parsed(content, reasoning, calls)


def parse(format, text, tokens=(), **options):
    """The result, which must be the same whole and byte by byte."""
    result = fold(events(format, text, tokens, whole, **options))
    assert fold(events(format, text, tokens, byte_by_byte, **options)) == result
    return result


def _is_json(text):
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
