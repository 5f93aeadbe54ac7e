"""The verb `imatrix`."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..modelfile.model_file import ModelFile
from ..options.measure import ImatrixOptions
from ..options.running import DeviceOptions
from ..report import Reporter
from ..report.errors import MismatchError, OptionError
from ..storage.disk.output import check_output, require_apart
from ..storage.disk.resume import RECORD_SUFFIX
from .calibration_run import Progress, make_job, metadata_of, resumed, run, saved_progress
from .corpus import corpus_chunks
from .coverage import match_imatrix
from .imatrix import read_imatrix
from .runner import read_runnable

_NOT_MULTIPLIED = re.compile(r"norm|conv1d|_ape\.|embed_tokens|\.bias$")


@dataclass(frozen=True)
class Calibration:
    path: Path
    chunks: int
    tensors: int
    perplexity: float | None
    """Of the text that this call ran. None if it only merged."""
    perplexity_error: float | None
    unused_experts: dict[str, list[int]]
    """For each tensor that has any."""
    tensors_without_data: tuple[str, ...]


def compute_imatrix(
    model: str | Path | None, options: ImatrixOptions, devices: DeviceOptions, reporter: Reporter
) -> Calibration:
    path, force, sources = options.output, options.force, options.corpus.paths
    if not (sources or options.merge) or (sources and model is None):
        raise OptionError("Give a MODEL with --text or --messages, or matrices to --merge.")
    others = list(map(read_imatrix, options.merge))
    if len({other.model for other in others} - {None}) > 1:
        raise MismatchError("The matrices to merge were made for different models.")
    files = None if model is None else read_runnable(model)
    require_apart([path], [*sources, *(files.paths if files else ())])
    if files:
        for other in others:
            match_imatrix(other, files.lazy_tensors())

    job, progress = None, Progress()
    if files and sources:
        tokens = corpus_chunks(files, options.corpus)
        job = make_job(files, tokens, [each.name for each in sources], options.process_output)
        if not (others or force) and (finished := saved_progress(path, job, len(tokens))):
            reporter.notice(f"Keeping {path}, which is finished.")
            return _describe(path, finished, finished.chunks, files)
    check_output(path, 0, force)
    record = path.with_name(f".{path.name}{RECORD_SUFFIX}")
    if job:
        progress = resumed(record, job, force, reporter)
        run(job, progress, record, devices, reporter)
    for other in others:
        progress.sums.add(other)
    metadata = metadata_of(job, progress, others)
    progress.sums.write(path, metadata, force)
    record.unlink(missing_ok=True)
    return _describe(path, progress, progress.chunks + sum(o.chunks for o in others), files)


def _describe(path: Path, progress: Progress, chunks: int, files: ModelFile | None) -> Calibration:
    tallies = progress.sums.tallies
    unused = {name: np.flatnonzero(tally.counts <= 0).tolist() for name, tally in tallies.items()}
    absent = tuple(
        name
        for name, tensor in (files.tensors if files else {}).items()
        if name.startswith("blk.") and len(tensor.info.shape) > 1
        if name not in tallies and not _NOT_MULTIPLIED.search(name)
    )
    perplexity = progress.surprise.as_perplexity() if progress.surprise.count else (None, None)
    unused = {name: experts for name, experts in sorted(unused.items()) if experts}
    return Calibration(path, chunks, len(tallies), *perplexity, unused, absent)
