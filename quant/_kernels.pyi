"""Our quantisers, built from c/. They give the bytes that ggml's give."""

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
