"""What a conversion wrote, or would write."""

from dataclasses import dataclass
from pathlib import Path

from ..eog import StopToken


@dataclass(frozen=True)
class OutputTensor:
    name: str
    shape: tuple[int, ...]
    type: str
    size: int
    fallback_from: str | None = None
    """The type that it was meant to have, if it could not."""
    encoder: str = "copied"
    """Or "ggml", or the vector instructions of our own kernels, such as "AVX2"."""


@dataclass(frozen=True)
class OutputFile:
    path: Path
    type: str | None
    """Such as "Q8_0". None for a vocabulary alone."""
    size: int
    tensors: tuple[OutputTensor, ...]
    name: str | None = None
    """What a recipe calls it, or else its type."""
    bits_per_weight: float | None = None


@dataclass(frozen=True)
class Conversion:
    architecture: str
    parameters: int
    stop_tokens: tuple[StopToken, ...]
    files: tuple[OutputFile, ...]
