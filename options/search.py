"""The options for calibrating during a conversion, and for finding the best mix of a given size."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..report import OptionError, excerpt
from .checks import require_at_least
from .declare import option, option_group, repeated, switch
from .measure import CorpusOptions

AUTO = "auto"


@option_group
class SearchOptions:
    """What a model is calibrated on, and how the mix for a target size is found."""

    calibrate: Sequence[str | Path] = repeated(
        "--calibrate FILE",
        "A text or dataset to calibrate on, here or on the Hub. Default: a built-in text.",
    )
    calibration_chunks: int | None = option(
        "--calibration-chunks N",
        "The most chunks of 512 tokens to calibrate on. "
        "Default: what the experts need, or all of a local file.",
    )
    prune_experts: int | str | None = option(
        "--prune-experts N|auto",
        "Remove the N experts of each layer that matter least, or as many as is best for a size.",
    )
    measure: bool = switch(
        "--no-measure",
        "Choose a target's mix by fixed rules, without measuring the model.",
        default=True,
    )
    save_recipe: Path | None = option(
        "--save-recipe PATH", "Write the mixes that were found as a recipe.", writes=True
    )
    work_dir: Path | None = option(
        "--work-dir DIR", "For measurements and scratch files. Default: the cache.", writes=True
    )

    def __post_init__(self) -> None:
        require_at_least("--calibration-chunks", self.calibration_chunks, 1)
        if not re.fullmatch(rf"(?i)[0-9]{{1,9}}|{AUTO}", str(self.prune_experts or 0)):
            raise OptionError(
                "--prune-experts takes the number of experts that each layer loses, or auto, and "
                f"got {excerpt(self.prune_experts)}."
            )

    @property
    def experts_to_remove(self) -> int | None:
        """The number that --prune-experts gives. None for auto."""
        return None if str(self.prune_experts).lower() == AUTO else int(self.prune_experts or 0)

    @property
    def corpus(self) -> CorpusOptions | None:
        corpus = CorpusOptions(text=self.calibrate, chunks=self.calibration_chunks)
        return corpus if self.calibrate else None
