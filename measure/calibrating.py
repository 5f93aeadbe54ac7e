"""The verb `imatrix`."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..library.resolve import fetch_gguf
from ..model.model_file import ModelFile
from ..options.measure import ImatrixOptions
from ..options.running import DeviceOptions
from ..report import DiskError, MismatchError, OptionError, Reporter
from ..storage.disk.input import LocalFile
from ..storage.disk.lock import claimed
from ..storage.disk.output import check_output
from ..storage.disk.ownership import require_apart
from .builtin_text import CALIBRATION_NAME
from .calibration_run import (
    Collected,
    checks_of,
    make_job,
    metadata_of,
    progress_path,
    remove_record,
    resumed,
    run,
    saved_progress,
)
from .corpus import corpus_chunks, corpus_paths, require_every_file
from .coverage import fitted, match_imatrix
from .imatrix import read_imatrix
from .runner import read_runnable
from .text_coverage import TextCoverage, imatrix_coverage, routed_share, warn_if_too_short

_NOT_MULTIPLIED = re.compile(r"norm|conv1d|_ape\.|embed_tokens|\.bias$")


@dataclass(frozen=True)
class Calibration:
    """The result of `imatrix`: the imatrix's path, and what its text covered."""

    path: Path
    chunks: int
    tensors: int
    perplexity: float | None
    """The model's perplexity on the text. None if the call only merged imatrices."""
    perplexity_error: float | None
    unused_experts: dict[str, list[int]]
    """The experts that never fired, for each tensor that has any."""
    tensors_without_data: tuple[str, ...]
    coverage: TextCoverage
    """The tokens that the model, and each expert, saw."""


def compute_imatrix(
    model: str | Path | None, options: ImatrixOptions, devices: DeviceOptions, reporter: Reporter
) -> Calibration:
    """Run a model over a text, add any other imatrices, and write the result."""
    path, force, corpus = options.output, options.force, options.corpus
    runs = bool(corpus.text or corpus.messages or not options.merge)
    if runs and model is None:
        raise OptionError("Give a MODEL to run, or imatrices to --merge.")
    sources = corpus_paths(corpus, reporter)
    require_every_file(corpus, "--chunks")
    others = list(map(read_imatrix, options.merge))
    if len({other.model for other in others} - {None}) > 1:
        raise MismatchError("The imatrices to merge were made for different models.")
    file = None if model is None else read_runnable(fetch_gguf(model, reporter))
    inputs = [*map(LocalFile, sources), *(other.file for other in others)]
    inputs += file.local_files if file else []
    record = progress_path(path)
    require_apart([path, record], inputs)
    if file:
        file.announce_spelling(reporter)
        others = [fitted(other, file.tensors) for other in others]
        for other in others:
            match_imatrix(other, file.lazy_tensors())
    else:
        others = [fitted(other, others[0].tensors) for other in others]

    job, progress = None, Collected()
    if file and runs:
        tokens = corpus_chunks(file, corpus, reporter)
        names = [each.name for each in sources] or [CALIBRATION_NAME]
        job = make_job(file, tokens, names, options.process_output)
        if not (others or force) and (finished := saved_progress(path, job, len(tokens))):
            reporter.notice(f"Keeping {path}, which is finished.")
            return _describe(path, finished, finished.chunks, file)
        if not others:
            share = routed_share(file.header.metadata)
            warn_if_too_short(", ".join(names), tokens.size, share, reporter)
    check_output(path, 0, force)
    with _only_writer(path):
        if job:
            progress = resumed(record, job, force, reporter)
            run(job, progress, record, devices, reporter)
        for other in others:
            progress.sums.add(other)
        checks = checks_of(job, progress) if job and not others else {}
        progress.sums.write(path, metadata_of(job, progress, others) | checks, force, inputs)
        if job:
            remove_record(record)
    return _describe(path, progress, progress.chunks + sum(o.chunks for o in others), file)


@contextmanager
def _only_writer(path: Path) -> Iterator[None]:
    """Refuse a second run on the same output now, and not when the two first collide."""
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(claimed(path.with_name(f".{path.name}")))
        except OSError as error:
            raise DiskError(f"Cannot write {path}: {error.strerror}.") from error
        yield


def _describe(path: Path, progress: Collected, chunks: int, file: ModelFile | None) -> Calibration:
    tallies = progress.sums.tallies
    unused = {name: np.flatnonzero(tally.counts <= 0).tolist() for name, tally in tallies.items()}
    absent = tuple(
        name
        for name, tensor in (file.tensors if file else {}).items()
        if name.startswith("blk.") and len(tensor.info.shape) > 1
        if name not in tallies and not _NOT_MULTIPLIED.search(name)
    )
    perplexity = progress.log_loss.as_perplexity() if progress.log_loss.count else (None, None)
    unused = {name: experts for name, experts in sorted(unused.items()) if experts}
    share = routed_share(file.header.metadata if file else {})
    coverage = imatrix_coverage(read_imatrix(path), share)
    return Calibration(path, chunks, len(tallies), *perplexity, unused, absent, coverage)
