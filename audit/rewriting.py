"""Give a model new metadata. Only its first shard changes, and no tensor's bytes do."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..modelfile.model_file import ModelFile
from ..modelfile.shards import Shard
from ..options.output import RewriteOptions
from ..report import ChangedError, DamagedError, NotFoundError, OptionError, Reporter
from ..storage.disk.copying import Run, copy_runs
from ..storage.disk.output import check_output, whole_file
from ..storage.disk.resume import record_of
from ..storage.gguf.header import Typed, encode_header
from ..storage.gguf.names import shard_paths


def rewrite(
    model: ModelFile,
    metadata: Mapping[str, Typed],
    destination: RewriteOptions,
    reporter: Reporter,
    meanwhile: Callable[[], object] = lambda: None,
) -> tuple[Path, ...]:
    """In place if there is no `output`. Returns the files that were written.

    `meanwhile` runs beside the copy, and ends before the old file is replaced.
    """
    output, (first, *others) = destination.output, model.shards
    if first.header.shortfall:
        raise DamagedError(
            f"{first.file} is damaged: {first.header.shortfall}.", "Finish the download first."
        )
    if output is None:
        path, *places = [_behind_link(first.path)]
    elif model.gap:
        raise NotFoundError(f"{first.file} is part of a split model, and {model.gap}.")
    else:
        path, *places = _output_paths(model, output)
    header = encode_header(metadata, first.header.tensors, first.header.alignment)
    data = max(first.header.file_size - first.header.data_start, 0)
    replace = destination.force or output is None
    for place in (path, *places):
        check_output(place, len(header) + data if place == path else 0, replace)
    if output is not None:
        record_of(path).unlink(missing_ok=True)
    with (
        reporter.progress(f"Writing {path.name}", data) as advance,
        whole_file(path, len(header) + data, replace) as file,
        ThreadPoolExecutor(1) as pool,
    ):
        beside = pool.submit(meanwhile)
        file.write(0, header)
        copy_runs([Run(first.path, first.header.data_start, data, len(header))], file, advance)
        beside.result()
        _require_unchanged(first)
        for shard, place in zip(others, places, strict=False):
            _link_or_copy(shard, place, replace, reporter)
    return (path, *places)


def _require_unchanged(shard: Shard) -> None:
    """If another edit came between, the tensors were copied from the wrong offsets."""
    if shard.file.stamp() != shard.header.stamp:
        raise ChangedError(f"{shard.file} changed meanwhile.", "Run the command again.")


def _behind_link(path: Path) -> Path:
    """In the Hub's cache a blob is named by its hash, so there the link itself is replaced."""
    target = path.resolve()
    return target if path.is_symlink() and target.parent.name != "blobs" else path


def _output_paths(model: ModelFile, output: str | Path) -> list[Path]:
    given = Path(output).expanduser()
    if given.is_dir() or os.fspath(output).endswith("/"):
        paths = [given / shard.file.name for shard in model.shards]
    else:
        paths = shard_paths(given, len(model.shards))
    if paths[0].resolve() == model.path.resolve():
        raise OptionError(f"{paths[0]} is the file itself.", "Pass --in-place to replace it.")
    return paths


def _link_or_copy(shard: Shard, place: Path, replace: bool, reporter: Reporter) -> None:
    """A hard link is safe to share, since glmtool only ever replaces a file whole."""
    if place.exists() and place.samefile(shard.path):
        return
    try:
        place.hardlink_to(shard.path.resolve())
    except OSError:
        size = shard.header.file_size
        with (
            reporter.progress(f"Copying {place.name}", size) as advance,
            whole_file(place, size, replace) as file,
        ):
            copy_runs([Run(shard.path, 0, size, 0)], file, advance)
