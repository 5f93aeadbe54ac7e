"""Where a verb writes, and how it divides a model into files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from ..report import OptionError, excerpt
from .checks import parse_size, require_at_least
from .declare import Flag

Force = Annotated[bool, Flag("--force", "Replace files that exist.")]
EmptyFirstShard = Annotated[
    bool, Flag("--no-tensor-first-split", "Put only metadata in the first shard.")
]


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """Where the result goes."""

    output: Annotated[
        str | Path | None,
        Flag(
            "-o --outfile PATH", "A file, or a folder for files with the usual names.", writes=True
        ),
    ] = None
    dry_run: Annotated[bool, Flag("--dry-run", "Say what would be done, and write nothing.")] = (
        False
    )
    force: Force = False


@dataclass(frozen=True, kw_only=True)
class RewriteOptions(OutputOptions):
    """Where a GGUF with changed metadata goes."""

    in_place: Annotated[bool, Flag("--in-place", "Replace the file itself.")] = False

    def __post_init__(self) -> None:
        if self.in_place if self.output is not None else not (self.in_place or self.dry_run):
            raise OptionError("Give either -o OUT, or --in-place to replace the file.")


@dataclass(frozen=True, kw_only=True)
class ShardOptions:
    """The limits at which a model is cut into shards. As in llama.cpp, 0 is no limit."""

    split_max_size: Annotated[
        int | str | None, Flag("--split-max-size SIZE", "The largest shard, such as 50G or 500M.")
    ] = None
    split_max_tensors: Annotated[
        int | None, Flag("--split-max-tensors N", "The most tensors in a shard.")
    ] = None
    no_tensor_first_split: EmptyFirstShard = False

    def __post_init__(self) -> None:
        require_at_least("--split-max-tensors", self.split_max_tensors, 0)
        parse_size("--split-max-size", self.split_max_size or 0)

    @property
    def max_size(self) -> int | None:
        """In bytes, header included."""
        return parse_size("--split-max-size", self.split_max_size or 0) or None

    @property
    def splits(self) -> bool:
        return bool(self.max_size or self.split_max_tensors or self.no_tensor_first_split)


@dataclass(frozen=True, kw_only=True)
class GivenShards(ShardOptions):
    """Shards that hold so many tensors each."""

    counts: tuple[int, ...]

    @property
    def splits(self) -> bool:
        return len(self.counts) > 1


UNSPLIT = ShardOptions()


@dataclass(frozen=True, kw_only=True)
class WriteOptions(OutputOptions):
    """Where a conversion's files go, and who writes them."""

    shards: ShardOptions = UNSPLIT
    resume: Annotated[
        bool, Flag("--resume", "Keep the files that an earlier run finished. Shards always are.")
    ] = False
    part: Annotated[
        str | tuple[int, int] | None,
        Flag("--part K/N", "Write only worker K's share of the shards."),
    ] = None
    cluster: Annotated[
        str | None, Flag("--cluster ADDRESS", "A Dask scheduler whose workers write the shards.")
    ] = None
    threads: Annotated[int | None, Flag("-t --threads N", "Default: all cores.")] = None

    def __post_init__(self) -> None:
        require_at_least("threads", self.threads, 1)
        if self.share and self.cluster:
            raise OptionError("Give --part or --cluster, not both.")
        if (self.share or self.cluster) and not self.resumes:
            raise OptionError(
                "--part and --cluster share out shards.",
                "Give --split-max-size or --split-max-tensors.",
            )

    @property
    def resumes(self) -> bool:
        return self.resume or self.shards.splits

    @property
    def share(self) -> tuple[int, int] | None:
        """`part` as numbers: worker K of N, counted from 1."""
        if (part := self.part) is None:
            return None
        text = part if isinstance(part, str) else "/".join(map(str, part))
        found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise OptionError(f"--part takes K/N, with K from 1 to N, and got {excerpt(part)}.")
        return int(found[1]), int(found[2])
