"""Give a model new metadata. Only its first shard changes, and no tensor's bytes do."""

import filecmp
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..model.model_file import ModelFile
from ..options.output import RewriteOptions
from ..report import DamagedError, NotFoundError, OptionError, Reporter
from ..storage.disk.copying import Run, copy_runs
from ..storage.disk.input import LocalFile
from ..storage.disk.output import check_output, whole_file
from ..storage.disk.ownership import require_apart, require_no_links
from ..storage.disk.room import nearest_existing, require_room
from ..storage.gguf.header import Typed, encode_header
from ..storage.gguf.names import shard_paths
from ..storage.resume import discard_record


def rewrite(
    model: ModelFile,
    metadata: Mapping[str, Typed],
    destination: RewriteOptions,
    reporter: Reporter,
    *,
    also_read: Iterable[Path] = (),
    meanwhile: Callable[[], object] = lambda: None,
) -> tuple[Path, ...]:
    """Write the model with this metadata, and return the paths that were written.

    `meanwhile` runs beside the copy, and ends before the old file is replaced.
    """
    output, (first, *others) = destination.output, model.shards
    if first.header.truncation:
        raise DamagedError(
            f"{first.file} is damaged: {first.header.truncation}.", "Finish the download first."
        )
    if output is not None and model.gap:
        raise NotFoundError(f"{first.file} is part of a split model, and {model.gap}.")
    path, *places = [model.path] if output is None else _output_paths(model, output)
    header = encode_header(metadata, first.header.tensors, first.header.alignment)
    data = max(first.header.file_size - first.header.data_start, 0)
    in_place, inputs = output is None, [*model.local_files, *map(LocalFile, also_read)]
    replace = destination.force or in_place
    pending = {
        place: shard.local
        for shard, place in zip(others, places, strict=False)
        if not _holds(place, shard.local)
    }
    require_apart([] if in_place else [path, *pending], inputs)
    sizes = {
        place: 0 if _is_same_disk(place, file) else file.size() for place, file in pending.items()
    }
    needs = {
        place: check_output(place, size, replace)
        for place, size in {path: len(header) + data, **sizes}.items()
    }
    require_no_links([path, *pending] if pending else [])
    require_room(f"Writing {path}", needs)
    if not in_place:
        discard_record(path)
    with (
        reporter.progress(f"Writing {path.name}", data) as advance,
        whole_file(path, len(header) + data, replace, inputs, in_place=in_place) as file,
        ThreadPoolExecutor(1) as pool,
    ):
        beside = pool.submit(meanwhile)
        file.write(0, header)
        copy_runs([Run(first.local, first.header.data_start, data, len(header))], file, advance)
        beside.result()
        if pending and replace:
            # Without its first shard, a set that mixes old and new shards is plainly unfinished.
            path.unlink(missing_ok=True)
        for place, shard in pending.items():
            _link_or_copy(shard, place, replace, reporter)
    return (path, *places)


def _output_paths(model: ModelFile, output: str | Path) -> list[Path]:
    given = Path(output).expanduser()
    if given.is_dir() or os.fspath(output).endswith("/"):
        paths = [given / shard.file.name for shard in model.shards]
    else:
        paths = shard_paths(given, len(model.shards))
    if paths[0].resolve() == model.path.resolve():
        raise OptionError(f"{paths[0]} is the file itself.", "Pass --in-place to replace it.")
    return paths


def _holds(place: Path, shard: LocalFile) -> bool:
    """True if an earlier run already put this shard there."""
    return place.is_file() and (
        place.samefile(shard.path) or filecmp.cmp(place, shard.path, shallow=False)
    )


def _is_same_disk(place: Path, shard: LocalFile) -> bool:
    return nearest_existing(place).stat().st_dev == shard.path.stat().st_dev


def _link_or_copy(shard: LocalFile, place: Path, replace: bool, reporter: Reporter) -> None:
    """A hard link is safe to share, since glmtool only ever replaces a file whole."""
    if replace:
        place.unlink(missing_ok=True)
    try:
        place.hardlink_to(shard.path.resolve())
    except OSError:
        with (
            reporter.progress(f"Copying {place.name}", shard.size()) as advance,
            whole_file(place, shard.size(), replace, [shard]) as file,
        ):
            copy_runs([Run(shard, 0, shard.size(), 0)], file, advance)
