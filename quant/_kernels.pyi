"""Our quantisers, built from c/. They give the bytes that ggml's give."""

from typing import Any

def paths() -> tuple[str, ...]:
    """The vector instructions that this processor can run, the widest first."""

def supports(source_type: int, target_type: int, /) -> bool: ...
def encode(
    path: str,
    source: Any,
    source_type: int,
    target: Any,
    target_type: int,
    width: int,
    importance: Any | None,
    /,
) -> None:
    """Fill the buffer `target` from rows of `width` weights. It releases the GIL."""
