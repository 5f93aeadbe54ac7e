"""Our quantisers, built from c/. They give ggml's bytes, except where zeros.py says otherwise."""

from typing import Any

def paths() -> tuple[str, ...]:
    """The vector instructions that this processor can run, the widest first."""

def supports(source_type: int, target_type: int, /) -> bool: ...
def lattice(target_type: int, levels: bytes, /) -> object:
    """Build the search tables of an IQ1, IQ2 or IQ3 type from the levels of its grid's points."""

def encode(
    path: str,
    source: Any,
    source_type: int,
    target: Any,
    target_type: int,
    width: int,
    importance: Any | None,
    lattice: object = ...,
    /,
) -> None:
    """Fill the buffer `target` from rows of `width` weights. It releases the GIL."""

def round_group(
    path: str,
    codebook: tuple[int, int, int, bytes, bytes, bytes, bool],
    targets: Any,
    feedback: Any,
    costs: Any,
    scales: Any,
    offsets: Any,
    levels: Any,
    chosen: Any,
    /,
) -> None:
    """Round up to 32 columns of a multiple of 16 rows, with error feedback. It releases the GIL.

    `targets` and `levels` have a line for each column, and `scales` and `offsets` one for each
    attempt. Column i aims at its target plus `feedback[i, j]` of each earlier column's error, and
    its squared miss counts `costs[i]` times. `chosen` gets each row's best attempt, as an int32,
    and `levels` that attempt's levels. A weight is then level * scale - offset.
    """
