"""Write a GGUF whose tensors' bytes come, untouched, from other GGUFs."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..report import Advance
from .output import Output
from .threads import run_all

_PIECE = 32 << 20
_THREADS = 2  # one reads from the disk while the other writes


class Run(NamedTuple):
    source: Path
    start: int
    size: int
    target: int
    """Where it goes in the output."""


def copy_runs(runs: Sequence[Run], output: Output, advance: Advance) -> None:
    def copy(piece: Run) -> None:
        output.copy(piece.target, piece.source, piece.start, piece.size)
        advance(piece.size)

    run_all(copy, _pieces(runs), _THREADS)


def _pieces(runs: Iterable[Run]) -> Iterator[Run]:
    for source, start, size, target in runs:
        for done in range(0, size, _PIECE):
            yield Run(source, start + done, min(_PIECE, size - done), target + done)
