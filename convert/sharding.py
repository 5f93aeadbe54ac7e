"""The verbs `split` and `merge`. Tensors' bytes are copied as they are."""

import os
from collections.abc import Mapping
from pathlib import Path

from ..report import GlmtoolError, Reporter
from ..storage.copying import Run, copy_runs
from ..storage.output import check_output, require_apart, require_room, whole_file
from ..storage.resume import Resumable, record_of
from ..storage.shards import SPLIT_COUNT, Gguf, model_metadata, model_stem, read_gguf, shard_paths
from ..storage.splitting import UNSPLIT, Entry, FileLayout, Splitting, lay_out_files, read_splitting
from .deliver import identity
from .plan import warn_of_large_shards

_USUAL_TENSORS = 128  # llama-gguf-split's


def split(
    file: str | Path,
    output: str | Path | None = None,
    *,
    split_max_size: int | str | None = None,
    split_max_tensors: int | None = None,
    no_tensor_first_split: bool = False,
    dry_run: bool = False,
    force: bool = False,
    reporter: Reporter | None = None,
) -> tuple[Path, ...]:
    """Cut a GGUF, or a split one, into shards. `output` is their name's start, or their folder."""
    reporter = reporter or Reporter()
    if split_max_size is None and split_max_tensors is None:
        split_max_tensors = _USUAL_TENSORS
    splitting = read_splitting(split_max_size, split_max_tensors, no_tensor_first_split)
    model = read_gguf(Path(file).expanduser())
    layouts = _layouts(model, splitting)
    if len(layouts) == 1:
        raise GlmtoolError(
            f"{file} fits in one shard. Give a smaller --split-max-size or --split-max-tensors."
        )
    warn_of_large_shards(layouts, splitting, reporter)
    files = dict(zip(shard_paths(_named(model, output), len(layouts)), layouts, strict=True))
    resumable = Resumable(
        files, identity(model.fingerprint, files), force=force, inputs=model.paths
    )
    finished, outdated = resumable.survey()
    needs = {path: layout.size for path, layout in files.items() if path not in finished}
    reclaimed = sum(outdated.values())
    require_room(f"Writing {len(needs)} shards", {**needs, resumable.record: -reclaimed})
    if not dry_run:
        with resumable.claimed() as finished:
            pending = {path: layout for path, layout in files.items() if path not in finished}
            _write(model, pending, True, reporter)
    return tuple(files)


def merge(
    file: str | Path,
    output: str | Path | None = None,
    *,
    dry_run: bool = False,
    force: bool = False,
    reporter: Reporter | None = None,
) -> Path:
    """Join a split model, from any of its shards, into one file."""
    model = read_gguf(Path(file).expanduser())
    if SPLIT_COUNT not in model.header.metadata:
        raise GlmtoolError(f"{file} is not split, so there is nothing to merge.")
    path, (layout,) = _named(model, output), _layouts(model, UNSPLIT)
    if len(model.shards) > 1:
        require_apart([path], model.paths)
    check_output(path, layout.size, force)
    if not dry_run:
        record_of(path).unlink(missing_ok=True)
        _write(model, {path: layout}, force, reporter or Reporter())
    return path


def _named(model: Gguf, output: str | Path | None) -> Path:
    given = Path(output or ".").expanduser()
    is_folder = given.is_dir() or os.fspath(output or "").endswith("/")
    return given / f"{model_stem(model.shards[0].file.name)}.gguf" if is_folder else given


def _layouts(model: Gguf, splitting: Splitting) -> list[FileLayout]:
    metadata = model_metadata(model.header)
    entries = (Entry(n, t.info.shape, t.info.type, t.size) for n, t in model.tensors.items())
    return lay_out_files(metadata, entries, splitting)


def _write(
    model: Gguf, files: Mapping[Path, FileLayout], replace: bool, reporter: Reporter
) -> None:
    total = sum(model.tensors[name].size for layout in files.values() for name in layout.tensors)
    with reporter.progress("Copying the tensors", total) as advance:
        for path, layout in files.items():
            tensors = {name: model.tensors[name] for name in layout.tensors}
            runs = [Run(t.shard.path, t.start, t.size, layout.start(n)) for n, t in tensors.items()]
            with whole_file(path, layout.size, replace) as output:
                output.write(0, layout.header)
                copy_runs(runs, output, advance)
