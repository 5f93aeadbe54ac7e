"""Read the fixed markup of a call, where a model may drop a marker or write it twice."""

import re
from collections.abc import Iterable

from ..formats.syntax import FILLER
from .call import Call
from .scanner import SPACE, Reading, Scanner

WORD = re.compile(r"[\w-]*")
"""What a filler stands for."""


def read_markup(scanner: Scanner, pieces: Iterable[str], call: Call) -> Reading[bool]:
    """Return False if the last marker is missing. The call notes every slip."""
    is_there = True
    for piece in filter(str.strip, pieces):
        yield from scanner.span(SPACE)
        if piece == FILLER:
            yield from scanner.span(WORD)
        elif is_there := bool((yield from scanner.accept(piece))):
            yield from skip_double(scanner, piece, call)
        else:
            call.slip(f"{piece} was missing")
    return is_there


def skip_double(scanner: Scanner, piece: str, call: Call) -> Reading[None]:
    """Read a marker that comes a second time, and note that slip."""
    if (yield from scanner.accept(piece)):
        call.slip(f"{piece} was doubled")
