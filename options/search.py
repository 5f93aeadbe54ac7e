"""The options for calibrating during a conversion, and for finding the best mix of a given size."""

from pathlib import Path

from .checks import require_at_least
from .declare import option, option_group, switch
from .measure import CorpusOptions


@option_group
class SearchOptions:
    """What a model is calibrated on, and how the mix for a target size is found."""

    calibrate: Path | None = option(
        "--calibrate FILE", "The text or dataset to calibrate on. Default: the model's own text."
    )
    calibration_chunks: int | None = option(
        "--calibration-chunks N", "The most chunks to calibrate on. Default: all."
    )
    measure: bool = switch(
        "--no-measure", "Choose a target's mix by rule, without probing the model.", default=True
    )
    save_recipe: Path | None = option(
        "--save-recipe PATH", "Write the mixes that were found as a recipe.", writes=True
    )
    work_dir: Path | None = option(
        "--work-dir DIR", "For measurements and scratch files. Default: the cache.", writes=True
    )

    def __post_init__(self) -> None:
        require_at_least("--calibration-chunks", self.calibration_chunks, 1)

    @property
    def corpus(self) -> CorpusOptions | None:
        return self.calibrate and CorpusOptions(text=self.calibrate, chunks=self.calibration_chunks)
