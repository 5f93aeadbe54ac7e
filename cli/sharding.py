"""glmtool split and glmtool merge"""

from collections.abc import Sequence
from pathlib import Path

from ..options.output import OutputOptions, ShardOptions
from .flags import AsJson, GgufName
from .reporting import print_json, print_paths
from .terminal import Terminal


def split(
    terminal: Terminal,
    file: GgufName,
    destination: OutputOptions,
    shards: ShardOptions,
    as_json: AsJson = False,
) -> None:
    """Cut a GGUF into shards, by default of 128 tensors."""
    from ..convert.sharding import split_model

    _report(split_model(file, shards, destination, terminal), destination.dry_run, as_json)


def merge(
    terminal: Terminal, file: GgufName, destination: OutputOptions, as_json: AsJson = False
) -> None:
    """Join a split model's shards into one GGUF."""
    from ..convert.sharding import merge_shards

    _report([merge_shards(file, destination, terminal)], destination.dry_run, as_json)


def _report(paths: Sequence[Path], dry_run: bool, as_json: bool) -> None:
    if as_json:
        print_json({"dry_run": dry_run, "written": paths})
    else:
        print_paths(paths)
