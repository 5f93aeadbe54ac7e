"""The options of `release`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from .checks import parse_size
from .convert import ImatrixFile, RecipeFile, Revision, Stream, TypeOptions
from .declare import Flag
from .measure import MaxKl, TextOptions
from .output import EmptyFirstShard, Force, ShardOptions
from .search import Gptq, SearchOptions, TargetBits, TargetSizes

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
    target_size: TargetSizes = None
    target_bpw: TargetBits = None
    gptq: Gptq = False
    recipe: RecipeFile = None
    baseline: Annotated[
        str | None, Flag("--baseline TYPE", "The type to measure against. Default: the source's.")
    ] = None
    search: SearchOptions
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
        parse_size("--split-max-size", self.split_max_size or 0)

    @property
    def shards(self) -> ShardOptions:
        return ShardOptions(
            split_max_size=self.split_max_size, no_tensor_first_split=self.no_tensor_first_split
        )

    @property
    def types(self) -> TypeOptions:
        is_named = self.recipe or self.target_size or self.target_bpw
        return TypeOptions(
            outtype=self.outtype or (None if is_named else LADDER),
            target_size=self.target_size,
            target_bpw=self.target_bpw,
            gptq=self.gptq,
            recipe=self.recipe,
            imatrix=self.imatrix,
        )
