"""The options of `release`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from ..report import OptionError
from .checks import parse_size, require_at_least
from .convert import ImatrixFile, RecipeFile, Revision, Stream, TypeOptions
from .declare import Flag
from .measure import CorpusOptions, MaxKl, TextOptions
from .output import EmptyFirstShard, Force, ShardOptions

LADDER = "q8_0,q6_k,q5_k_m,q4_k_m"
SHARD_SIZE = "48G"  # the Hub has refused files over 50 GB


@dataclass(frozen=True, kw_only=True)
class ReleaseOptions:
    """What a release is made from, which types it has, and the limits that they must meet."""

    source: Annotated[str | Path, Flag("SOURCE", "A checkpoint: a folder or a Hub id.")]
    folder: Annotated[Path, Flag("DIR", "Where the release goes.")]
    outtype: Annotated[
        str | Sequence[str] | None, Flag("--outtype TYPES", f"Default: {LADDER}.", repeats=True)
    ] = None
    recipe: RecipeFile = None
    baseline: Annotated[
        str | None, Flag("--baseline TYPE", "The type to measure against. Default: the source's.")
    ] = None
    calibrate: Annotated[
        Path | None,
        Flag("--calibrate FILE", "Make an importance matrix from this text or dataset."),
    ] = None
    calibration_chunks: Annotated[
        int | None, Flag("--calibration-chunks N", "The most chunks to calibrate on. Default: all.")
    ] = None
    imatrix: ImatrixFile = None
    evaluation: TextOptions
    max_kl: MaxKl = None
    split_max_size: Annotated[
        int | str | None, Flag("--split-max-size SIZE", "The largest shard.")
    ] = SHARD_SIZE
    no_tensor_first_split: EmptyFirstShard = False
    revision: Revision = None
    stream: Stream = False
    repository: Annotated[
        str | None, Flag("--repo ID", "The repository in the upload command that is printed.")
    ] = None
    force: Force = False

    def __post_init__(self) -> None:
        if self.imatrix and self.calibrate:
            raise OptionError("Give --calibrate or --imatrix, not both.")
        parse_size("--split-max-size", self.split_max_size or 0)
        require_at_least("--calibration-chunks", self.calibration_chunks, 1)

    @property
    def shards(self) -> ShardOptions:
        return ShardOptions(
            split_max_size=self.split_max_size, no_tensor_first_split=self.no_tensor_first_split
        )

    @property
    def types(self) -> TypeOptions:
        outtype = self.outtype or (None if self.recipe else LADDER)
        return TypeOptions(outtype=outtype, recipe=self.recipe)

    @property
    def corpus(self) -> CorpusOptions | None:
        return self.calibrate and CorpusOptions(text=self.calibrate, chunks=self.calibration_chunks)
