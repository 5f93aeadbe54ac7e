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


@dataclass(frozen=True)
class OutputFile:
    path: Path
    type: str | None
    """Such as "Q8_0". None for a vocabulary alone."""
    size: int
    tensors: tuple[OutputTensor, ...]


@dataclass(frozen=True)
class Conversion:
    architecture: str
    parameters: int
    stop_tokens: tuple[StopToken, ...]
    files: tuple[OutputFile, ...]
