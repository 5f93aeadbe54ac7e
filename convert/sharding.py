"""The verbs `split` and `merge`. Tensors' bytes are copied as they are."""

import os
from dataclasses import replace
from pathlib import Path

from ..library.resolve import fetch_gguf
from ..model.model_file import ModelFile, open_as_stored
from ..options.output import UNSPLIT, OutputOptions, ShardOptions
from ..report import OptionError, Reporter
from ..storage.disk.copying import Run, copy_runs
from ..storage.disk.input import LocalFile, sample_of
from ..storage.disk.output import check_output, whole_file
from ..storage.disk.ownership import Ledger, require_apart
from ..storage.disk.room import require_room
from ..storage.gguf.names import SPLIT_COUNT, model_stem, shard_paths
from ..storage.gguf.splitting import FileLayout, TensorEntry, lay_out_files
from ..storage.resume import Resumable, discard_record
from .write.outputs import identity
from .write.plan import warn_of_large_shards
from .write.stream import Files

_USUAL_TENSORS = 128  # llama-gguf-split's


def split_model(
    file: str | Path, shards: ShardOptions, destination: OutputOptions, reporter: Reporter
) -> tuple[Path, ...]:
    """Cut a GGUF into shards, and return their paths. Finished shards are kept."""
    if shards.split_max_size is None and shards.split_max_tensors is None:
        shards = replace(shards, split_max_tensors=_USUAL_TENSORS)
    model = _opened(file, reporter)
    layouts = _layouts(model, shards)
    if len(layouts) == 1:
        raise OptionError(
            f"{file} fits in one shard.", "Give a smaller --split-max-size or --split-max-tensors."
        )
    warn_of_large_shards(layouts, shards, reporter)
    paths = shard_paths(_named(model, destination.output), len(layouts))
    files = dict(zip(paths, layouts, strict=True))
    resumable = Resumable(
        files,
        identity(model.fingerprint, sample_of(model.local_files), files),
        force=destination.force,
        inputs=model.local_files,
    )
    finished, outdated = resumable.survey()
    needs = {path: layout.size for path, layout in files.items() if path not in finished}
    reclaimed = sum(outdated.values())
    require_room(f"Writing {len(needs)} shards", {**needs, resumable.record.path: -reclaimed})
    if not destination.dry_run:
        with resumable.claimed() as finished:
            pending = {path: layout for path, layout in files.items() if path not in finished}
            _write(model, pending, destination.force, reporter, resumable.record)
    return tuple(files)


def merge_shards(file: str | Path, destination: OutputOptions, reporter: Reporter) -> Path:
    """Join a split model into one file, and return its path."""
    model = _opened(file, reporter)
    if SPLIT_COUNT not in model.header.metadata:
        raise OptionError(f"{file} is not split, so there is nothing to merge.")
    path, (layout,) = _named(model, destination.output), _layouts(model, UNSPLIT)
    require_apart([path], model.local_files)
    check_output(path, layout.size, destination.force)
    if not destination.dry_run:
        discard_record(path)
        _write(model, {path: layout}, destination.force, reporter)
    return path


def _opened(file: str | Path, reporter: Reporter) -> ModelFile:
    """The keys and the types stay as they are, even if only another program reads them."""
    model = open_as_stored(LocalFile(fetch_gguf(file, reporter).expanduser()))
    model.require_whole()
    return model


def _named(model: ModelFile, output: str | Path | None) -> Path:
    given = Path(output or ".").expanduser()
    is_folder = given.is_dir() or os.fspath(output or "").endswith("/")
    return given / f"{model_stem(model.shards[0].file.name)}.gguf" if is_folder else given


def _layouts(model: ModelFile, shards: ShardOptions) -> list[FileLayout]:
    entries = (TensorEntry(n, t.info.shape, t.info.type, t.size) for n, t in model.tensors.items())
    return lay_out_files(model.metadata, entries, shards)


def _write(
    model: ModelFile, files: Files, force: bool, reporter: Reporter, record: Ledger | None = None
) -> None:
    total = sum(model.tensors[name].size for layout in files.values() for name in layout.tensors)
    with reporter.progress("Copying the tensors", total) as advance:
        for path, layout in files.items():
            tensors = {name: model.tensors[name] for name in layout.tensors}
            runs = [
                Run(t.shard.local, t.start, t.size, layout.start(n)) for n, t in tensors.items()
            ]
            with whole_file(path, layout.size, force, model.local_files, ledger=record) as output:
                output.write(0, layout.header)
                copy_runs(runs, output, advance)
