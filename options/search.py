"""The options for calibrating during a conversion, and for finding the best mix of a given size."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from .checks import require_at_least
from .declare import Flag
from .measure import CorpusOptions

TargetSizes = Annotated[
    int | str | Sequence[int | str] | None,
    Flag(
        "--target-size SIZES",
        "Find the best mix of at most this size, such as 14G or 13.5GiB.",
        repeats=True,
    ),
]
TargetBits = Annotated[
    float | str | Sequence[float | str] | None,
    Flag("--target-bpw N", "Find the best mix of at most N bits a weight.", repeats=True),
]

Gptq = Annotated[
    bool, Flag("--gptq", "Round with error feedback: a better model in the same bytes, but slower.")
]


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """What a model is calibrated on, and how the mix for a target size is found."""

    calibrate: Annotated[
        Path | None,
        Flag(
            "--calibrate FILE",
            "The text or dataset to calibrate on. Default: the model's own text.",
        ),
    ] = None
    calibration_chunks: Annotated[
        int | None, Flag("--calibration-chunks N", "The most chunks to calibrate on. Default: all.")
    ] = None
    measure: Annotated[
        bool, Flag("--no-measure", "Choose a target's mix by rule, without probing the model.")
    ] = True
    save_recipe: Annotated[
        Path | None,
        Flag("--save-recipe PATH", "Write the mixes that were found as a recipe.", writes=True),
    ] = None
    work_dir: Annotated[
        Path | None,
        Flag(
            "--work-dir DIR", "For measurements and scratch files. Default: the cache.", writes=True
        ),
    ] = None

    def __post_init__(self) -> None:
        require_at_least("--calibration-chunks", self.calibration_chunks, 1)

    @property
    def corpus(self) -> CorpusOptions | None:
        return self.calibrate and CorpusOptions(text=self.calibrate, chunks=self.calibration_chunks)
