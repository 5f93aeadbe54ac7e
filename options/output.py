"""Where a verb writes, and how it divides a model into files."""

import re
from pathlib import Path
from typing import Annotated

from ..report import OptionError, excerpt
from .checks import parse_size, require_at_least
from .declare import Flag, option, option_group, switch

Force = Annotated[bool, Flag("--force", "Replace files that exist.")]


@option_group
class OutputOptions:
    """Where the result goes."""

    output: str | Path | None = option(
        "-o --outfile PATH", "A file, or a folder that exists or ends in /.", writes=True
    )
    dry_run: bool = switch("--dry-run", "Say what would be done, and write nothing.")
    force: Force = False


@option_group
class RewriteOptions(OutputOptions):
    """Where a GGUF with changed metadata goes."""

    in_place: bool = switch("--in-place", "Replace the file itself.")

    def __post_init__(self) -> None:
        if self.in_place if self.output is not None else not (self.in_place or self.dry_run):
            raise OptionError("Give either -o OUT, or --in-place to replace the file.")


@option_group
class ShardOptions:
    """The limits at which a model is cut into shards. As in llama.cpp, 0 is no limit."""

    split_max_size: int | str | None = option(
        "--split-max-size SIZE", "The largest shard, such as 50G or 500M."
    )
    split_max_tensors: int | None = option("--split-max-tensors N", "The most tensors in a shard.")
    no_tensor_first_split: bool = switch(
        "--no-tensor-first-split", "Put only metadata in the first shard."
    )

    def __post_init__(self) -> None:
        require_at_least("--split-max-tensors", self.split_max_tensors, 0)
        parse_size("--split-max-size", self.split_max_size or 0)

    @property
    def max_size(self) -> int | None:
        """The largest shard in bytes, header included."""
        return parse_size("--split-max-size", self.split_max_size or 0) or None

    @property
    def splits(self) -> bool:
        return bool(self.max_size or self.split_max_tensors or self.no_tensor_first_split)


@option_group
class GivenShards(ShardOptions):
    """Shards that hold so many tensors each."""

    counts: tuple[int, ...]

    @property
    def splits(self) -> bool:
        return len(self.counts) > 1


UNSPLIT = ShardOptions()


@option_group
class WriteOptions(OutputOptions):
    """Where a conversion's files go, and who writes them."""

    shards: ShardOptions = UNSPLIT
    resume: bool = switch(
        "--resume", "Keep the files that an earlier run finished. Shards are always kept."
    )
    part: str | tuple[int, int] | None = option(
        "--part K/N", "Write only worker K's share of the shards."
    )
    cluster: str | None = option(
        "--cluster ADDRESS", "A Dask scheduler whose workers write the shards."
    )
    threads: int | None = option("-t --threads N", "Default: all cores.")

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
