"""Name a plan's files, check that they can be written, and write them."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from gguf import GGMLQuantizationType

from ...library.conversions import OUTPUT_VERSION
from ...options.output import WriteOptions
from ...quant.types import FLOATS
from ...report import GlmtoolError, OptionError, Reporter, some_of
from ...storage.disk.output import check_output
from ...storage.disk.ownership import require_apart
from ...storage.disk.room import require_room
from ...storage.gguf.names import shard_paths
from ...storage.gguf.splitting import FileLayout
from ...storage.resume import CONTENT, CONVERTER, OPTIONS, SOURCE, Resumable, discard_record
from ...storage.source import Source
from .cluster import HandOff, Share
from .plan import Plan
from .result import Conversion, describe
from .stream import Files, PendingFiles, Rounded, write_pending


def write_outputs(
    plan: Plan, options: WriteOptions, reporter: Reporter, hand_off: HandOff | None = None
) -> Conversion:
    """Claim and write the files of a plan that needs no GPTQ."""
    with claim_files(plan, options, reporter) as pending:
        write_files(pending, {}, reporter, hand_off)
    return pending.result


@contextmanager
def claim_files(
    plan: Plan, options: WriteOptions, reporter: Reporter, *, keep: Collection[Path] = ()
) -> Iterator[PendingFiles]:
    """Name a plan's files, refuse what is in their way, and find those that are not finished.

    The outputs whose first shards are in `keep` are left as they are, with no look at them.
    """
    named = _name_outputs(plan, options.output)
    outputs = [files for files in named if next(iter(files)) not in keep]
    ours = _share(outputs, options.share)
    resumables = _resumables(plan, outputs, options) if options.resumes else []
    try:
        outdated = _check_destinations(plan, ours, resumables, options)
        if outdated and options.share:
            reporter.warning(f"--force removes {outdated} older shards. Run every part again.")
    except GlmtoolError as obstacle:
        if not options.dry_run:
            raise
        reporter.warning(str(obstacle))
    result = describe(plan, [list(files) for files in named], tuple(ours))
    if options.dry_run:
        result = replace(result, dry_run=True)
        yield PendingFiles(plan, options, {}, {}, outputs, resumables, result)
        return
    with ExitStack() as stack:
        finished = {path for each in resumables for path in stack.enter_context(each.claimed())}
        if kept := finished & ours.keys():
            reporter.notice(f"Keeping {len(kept)} of {len(ours)} files, which are finished.")
            _warn_of_older_shards(plan, resumables, kept, reporter)
        files = {path: layout for path, layout in ours.items() if path not in finished}
        for source, file in () if options.cluster else _needed(plan, files):
            source.path(file)  # this downloads it
        for path in () if options.resumes else files:
            discard_record(path)
        pairs = zip(plan.layouts, named, strict=True)
        layouts = {path: layout for layout, paths in pairs for path in paths if path in files}
        yield PendingFiles(plan, options, files, layouts, outputs, resumables, result)


def write_files(
    pending: PendingFiles, rounded: Rounded, reporter: Reporter, hand_off: HandOff | None = None
) -> None:
    """Write the pending files, or have a cluster write them. `rounded` tensors are only copied."""
    if pending.files and hand_off:
        _hand_off(hand_off, pending)
    elif pending.files:
        write_pending(pending, rounded, reporter)


def require_writable(plan: Plan, options: WriteOptions) -> None:
    """Refuse now what `claim_files` would refuse of a plan with these names and sizes."""
    outputs = _name_outputs(plan, options.output)
    if not options.resumes:  # only the final plan can tell which files are finished
        _check_destinations(plan, _share(outputs, None), [], options)


def output_paths(plan: Plan, options: WriteOptions) -> list[Path]:
    """List the paths of all of a plan's files."""
    return [path for files in _name_outputs(plan, options.output) for path in files]


def _warn_of_older_shards(
    plan: Plan, resumables: list[Resumable], kept: set[Path], reporter: Reporter
) -> None:
    """The writer of version 1 records lost weights in IQ3_S, and where an imatrix had zeros."""
    for resumable in resumables:
        kinds = {info.type for file in resumable.files.values() for info in file.tensors.values()}
        differs = GGMLQuantizationType.IQ3_S in kinds or plan.imatrix is not None
        older = [p.name for p in resumable.files if p in kept and not resumable.record.knows(p)]
        if differs and older and kinds - {*FLOATS}:
            reporter.warning(
                f"An older glmtool made {some_of(older)}, and this one may round it better. "
                "To make it again, delete it."
            )


def _share(outputs: list[Files], part: Share | None) -> Files:
    """One worker's files: adjacent shards of each output, so that it reads each weight once."""
    worker, workers = part or (1, 1)
    return {
        path: layout
        for files in outputs
        for index, (path, layout) in enumerate(files.items())
        if (2 * index + 1) * workers // (2 * len(files)) == worker - 1
    }


def _hand_off(hand_off: HandOff, pending: PendingFiles) -> None:
    count = max(map(len, pending.outputs))
    parts = [(worker, count) for worker in range(1, count + 1)]
    unfinished = [part for part in parts if pending.files.keys() & _share(pending.outputs, part)]
    hand_off(unfinished, [each.record.path.absolute() for each in pending.resumables])
    if absent := [path for path in pending.files if not path.exists()]:
        raise GlmtoolError(
            f"The workers finished, and {absent[0]} is not here.", "Is the disk shared?"
        )


def _needed(plan: Plan, files: Files) -> Collection[tuple[Source, str]]:
    """The source files that must be on this machine before these outputs are written."""
    names = {name for layout in files.values() for name in layout.tensors}
    tensors = (tensor for name, tensor in plan.content.tensors.items() if name in names)
    found = dict.fromkeys((e.source, e.file) for tensor in tensors for e in tensor.all_extents)
    return [(source, file) for source, file in found if not source.streams]


def _check_destinations(
    plan: Plan, files: Files, resumables: list[Resumable], options: WriteOptions
) -> int:
    """Refuse outputs that cannot be written. Returns how many older files must be removed."""
    needs: dict[Path, int] = {}
    removed = 0
    for resumable in resumables:
        finished, outdated = resumable.survey()
        files = {path: layout for path, layout in files.items() if path not in finished}
        needs[resumable.record.path] = -sum(outdated.values())
        removed += len(outdated)
    for path, layout in files.items():
        needs[path] = layout.size + check_output(path, 0, options.force or options.resumes)
    fetched = () if options.cluster else _needed(plan, files)
    downloads = {p: n for source, file in fetched for p, n in source.room_to_fetch(file).items()}
    doing = "Downloading the weights (to HF_HOME) and writing" if downloads else "Writing"
    what = next(iter(files)) if len(files) == 1 else f"{len(files)} files"
    require_room(f"{doing} {what}", downloads | needs)
    return removed


def _resumables(plan: Plan, outputs: list[Files], options: WriteOptions) -> list[Resumable]:
    imatrix = plan.imatrix
    importance = imatrix.file.sha256() + "".join(sorted(imatrix.unused)) if imatrix else ""
    return [
        Resumable(
            files,
            identity(plan.content.fingerprint, plan.content.sample, files, importance),
            force=options.force,
            is_shared=bool(options.share or options.cluster),
            inputs=plan.inputs,
        )
        for files in outputs
    ]


def identity(
    source: str, sample: str, files: Mapping[Path, FileLayout], more: str = ""
) -> dict[str, str]:
    """Return what a resume record holds. Headers reflect every option but an imatrix's values."""
    options = hashlib.sha256(more.encode())
    for layout in files.values():
        options.update(layout.header)
    is_commit = len(source) == 40 and source.isalnum()  # kept as it is, to be named in a refusal
    return {
        SOURCE: source if is_commit else hashlib.sha256(os.fsencode(source)).hexdigest(),
        CONTENT: sample,
        OPTIONS: options.hexdigest(),
        CONVERTER: f"output {OUTPUT_VERSION}",
    }


def _name_outputs(plan: Plan, output: str | Path | None) -> list[Files]:
    """Give each output's files their paths, none of which may be an input."""
    paths: list[Path] = []
    for layout in plan.layouts:
        label = layout.mix and layout.mix.name
        given = os.fspath(output or ".")
        # The placeholders of llama.cpp's converter, which publishers have in their scripts.
        text = given.replace("{ftype}", (label or "vocab").lower())
        text = text.replace("{FTYPE}", (label or "vocab").upper())
        path = Path(text).expanduser()
        is_for_several = len(plan.layouts) > 1 and path.suffix.lower() != ".gguf"
        is_folder = text.endswith("/") or path.is_dir() or is_for_several
        paths.append(path / plan.content.file_name(label) if is_folder else path)
        if paths[-1] in paths[:-1]:
            raise OptionError(
                f"Two outputs would both be {paths[-1]}.",
                "Give -o a folder or a name with {ftype}, and give each output a name of its own.",
            )
    outputs = [
        dict(zip(shard_paths(path, len(layout.files)), layout.files, strict=True))
        for path, layout in zip(paths, plan.layouts, strict=True)
    ]
    require_apart((path for files in outputs for path in files), plan.inputs)
    return outputs
