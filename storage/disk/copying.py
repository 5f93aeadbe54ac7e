"""Copy tensors' bytes, untouched, from one GGUF into another."""

from collections.abc import Iterable
from typing import NamedTuple

from ...report import Advance
from .input import LocalFile
from .output import Output

_PIECE = 32 << 20


class Run(NamedTuple):
    """A range of bytes to copy."""

    source: LocalFile
    start: int
    size: int
    target: int
    """Where it goes in the output."""


def copy_runs(runs: Iterable[Run], output: Output, advance: Advance) -> None:
    """Copy on one thread. A second would only wait for the kernel's lock on the file."""
    for source, start, size, target in runs:
        for done in range(0, size, _PIECE):
            length = min(_PIECE, size - done)
            output.copy(target + done, source, start + done, length)
            advance(length)
