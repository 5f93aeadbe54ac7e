"""Cut rendered markup into the pieces that a format's table holds."""

import re
from itertools import takewhile

from ..formats.syntax import FILLER, Pieces

_BOUNDARY = re.compile(rf"(\s*\n\s*|{FILLER})|(?<=[>\]])(?=[^\w\s])|(?<= )(?=<)")
_PADDED = re.compile(r"(\s*)(.*?)(\s*)", re.DOTALL)
_WORDS = re.compile(r"([\w-]+)")


class UnderivableError(Exception):
    """The template's markup has a shape that no table can describe."""


def pieces_of(markup: str) -> Pieces:
    """Split at line breaks, and where one bracketed marker meets the next."""
    parts = (_PADDED.fullmatch(part) for part in _BOUNDARY.split(markup) if part)
    return tuple(piece for part in parts if part for piece in part.groups() if piece)


def trimmed(pieces: Pieces, *, start: bool = True, end: bool = True) -> Pieces:
    """Drop the white space at the ends."""
    while start and pieces and pieces[0].isspace():
        pieces = pieces[1:]
    while end and pieces and pieces[-1].isspace():
        pieces = pieces[:-1]
    return pieces


def common_start(first: Pieces, second: Pieces) -> Pieces:
    """Return the pieces that both begin with."""
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return tuple(piece for piece, _ in pairs)


def common_end(first: Pieces, second: Pieces) -> Pieces:
    """Return the pieces that both end with."""
    return common_start(first[::-1], second[::-1])[::-1]


def merged(first: str, second: str) -> str:
    """Return markup that fits both, with a filler for each word in which they differ."""
    ours, theirs = _WORDS.split(first), _WORDS.split(second)
    if ours[::2] != theirs[::2]:
        raise UnderivableError
    return "".join(a if a == b else FILLER for a, b in zip(ours, theirs, strict=True))


def cut(text: str, *probes: str) -> list[str]:
    """Return the markup before, between and after these probes, which must come in this order."""
    parts = []
    for probe in probes:
        before, found, text = text.partition(probe)
        if not found:
            raise UnderivableError
        parts.append(before)
    return [*parts, text]
