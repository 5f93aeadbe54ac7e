"""glmtool split and glmtool merge"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from . import reporting, writing
from .verb import Debug, running

_Output = Annotated[
    str | None,
    Option("-o", "--outfile", metavar="PATH", help="A name or a folder. Default: the working one."),
]
_DryRun = Annotated[bool, Option("--dry-run", help="Print the paths, and write nothing.")]


def split(
    file: reporting.LocalGguf,
    output: _Output = None,
    split_max_size: writing.SplitMaxSize = None,
    split_max_tensors: writing.SplitMaxTensors = None,
    no_tensor_first_split: writing.NoTensorFirstSplit = False,
    dry_run: _DryRun = False,
    force: reporting.Force = False,
    as_json: reporting.Json = False,
    debug: Debug = False,
) -> None:
    """Cut a GGUF into shards, by default of 128 tensors."""
    with running(debug) as terminal:
        from ..convert import split

        paths = split(
            file,
            output,
            split_max_size=split_max_size,
            split_max_tensors=split_max_tensors,
            no_tensor_first_split=no_tensor_first_split,
            dry_run=dry_run,
            force=force,
            reporter=terminal,
        )
        _report(paths, dry_run, as_json)


def merge(
    file: reporting.LocalGguf,
    output: _Output = None,
    dry_run: _DryRun = False,
    force: reporting.Force = False,
    as_json: reporting.Json = False,
    debug: Debug = False,
) -> None:
    """Join a split model's shards into one GGUF."""
    with running(debug) as terminal:
        from ..convert import merge

        path = merge(file, output, dry_run=dry_run, force=force, reporter=terminal)
        _report([path], dry_run, as_json)


def _report(paths: Sequence[Path], dry_run: bool, as_json: bool) -> None:
    if as_json:
        reporting.print_json({"dry_run": dry_run, "written": paths})
    else:
        reporting.print_paths(paths)
