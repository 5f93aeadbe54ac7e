"""glmtool split and glmtool merge"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from ..options.declare import Flag
from ..options.output import OutputOptions, ShardOptions
from ..report import OptionError
from .flags import AsJson, GgufName
from .reporting import print_json, print_paths
from .terminal import Terminal

_Out = Annotated[str | None, Flag("OUT", "The same as -o, as llama-gguf-split takes it.")]
_Merges = Annotated[bool, Flag("--merge", "Join shards instead, as `glmtool merge` does.")]


def split(
    terminal: Terminal,
    file: GgufName,
    destination: OutputOptions,
    shards: ShardOptions,
    out: _Out = None,
    merges: _Merges = False,
    as_json: AsJson = False,
) -> None:
    """Cut a GGUF into shards, by default of 128 tensors."""
    from ..convert.sharding import split_model

    if merges:
        merge(terminal, file, destination, out, as_json)
    else:
        paths = split_model(file, shards, _with_out(destination, out), terminal)
        _report(paths, destination.dry_run, as_json)


def merge(
    terminal: Terminal,
    file: GgufName,
    destination: OutputOptions,
    out: _Out = None,
    as_json: AsJson = False,
) -> None:
    """Join a split model's shards into one GGUF."""
    from ..convert.sharding import merge_shards

    path = merge_shards(file, _with_out(destination, out), terminal)
    _report([path], destination.dry_run, as_json)


def _with_out(destination: OutputOptions, out: str | None) -> OutputOptions:
    if out and destination.output:
        raise OptionError("Give OUT or -o, not both.")
    return replace(destination, output=out or destination.output)


def _report(paths: Sequence[Path], dry_run: bool, as_json: bool) -> None:
    if as_json:
        print_json({"dry_run": dry_run, "written": paths})
    else:
        print_paths(paths)
