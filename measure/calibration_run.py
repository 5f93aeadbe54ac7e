"""One run over the chunks, and its progress on disk."""

import hashlib
import os
import time
import zlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import astuple, dataclass, field
from pathlib import Path

import numpy as np
from gguf import GGUFValueType, Keys

from ..model.model_file import EMBEDDING, ModelFile
from ..native.observer import Observer
from ..options.measure import CHUNK_TOKENS
from ..options.running import DeviceOptions
from ..report import ExistsError, GlmtoolError, Reporter
from ..storage.disk.input import sample_of
from ..storage.disk.ownership import Ledger
from ..storage.gguf.header import Metadata, Typed, encode_header, strings
from ..storage.gguf.reader import Header, read_header
from ..storage.resume import RECORD_SUFFIX
from .corpus import Chunks
from .coverage import OUTPUT, weights_fingerprint
from .imatrix import CHUNK_COUNT, CHUNK_SIZE, DATASETS, MODEL, Imatrix, read_imatrix
from .overlap import imatrix_sketch_keys
from .runner import Runner, running
from .statistics import Mean, log_probabilities
from .sums import Sums

_FORMAT, _RUN, _LOG_LOSS = "glmtool.imatrix.version", "glmtool.imatrix.run", "glmtool.imatrix.nll"
_SAMPLE, _CHECKSUM = "glmtool.imatrix.sample", "glmtool.imatrix.checksum"
_FORMAT_VERSION = 1
_WORK_PER_SAVE = 50  # so that saving takes a fiftieth of the time


@dataclass
class Collected:
    """What a calibration has collected so far."""

    sums: Sums = field(default_factory=Sums)
    log_loss: Mean = field(default_factory=Mean)
    chunks: int = 0

    def checksum(self) -> int:
        figures = np.array([*astuple(self.log_loss), self.chunks], "<f8")
        return zlib.crc32(figures.tobytes(), self.sums.checksum())


@dataclass(frozen=True)
class CalibrationJob:
    """The model, the tokens and the tensors of one calibration."""

    file: ModelFile
    chunks: Chunks
    weights: list[str]
    datasets: list[str]
    model: str | None
    """The fingerprint of its weights."""
    digest: bytes
    """A hash of everything that decides the result, except the tokens."""
    sample: str
    """A hash of pieces from all over the model's files."""

    def run_digest(self, done: int) -> str:
        """Hash the job and its first `done` chunks."""
        return hashlib.sha256(self.digest + self.chunks[:done].tobytes()).hexdigest()

    def running(
        self, sums: Sums, devices: DeviceOptions, reporter: Reporter
    ) -> AbstractContextManager[Runner]:
        """Load the model, so that whatever it then runs is added to the sums."""
        observer = Observer(self.weights, sums.see)
        return running(self.file, devices, self.chunks.shape[1], reporter, observer=observer)


def make_job(
    file: ModelFile, chunks: Chunks, datasets: list[str], process_output: bool
) -> CalibrationJob:
    """Describe a calibration, with the hashes by which its saved progress is known."""
    ends = (OUTPUT, EMBEDDING) if process_output else ()
    weights = [name for name in file.tensors if name.startswith("blk.") or name in ends]
    digest = hashlib.sha256(repr((chunks.shape[1], weights)).encode())
    digest.update(encode_header(file.header.metadata, []))
    for tensor in file.tensors.values():
        digest.update(tensor.shard.file.read(tensor.start, min(tensor.size, 1024)))
    model = weights_fingerprint(file.lazy_tensors())
    return CalibrationJob(
        file, chunks, weights, datasets, model, digest.digest(), sample_of(file.local_files)
    )


def saved_progress(path: Path, job: CalibrationJob, chunks: int | None = None) -> Collected | None:
    """Return the progress saved at `path`, or None if it is damaged or another job's."""
    try:
        header, saved = read_header(path), read_imatrix(path)
    except GlmtoolError:
        return None
    if not _is_of(job, header) or chunks not in (None, saved.chunks):
        return None
    progress = Collected(log_loss=Mean(*header.get_list(_LOG_LOSS, float)), chunks=saved.chunks)
    progress.sums.add(saved)
    return progress if header.get(_CHECKSUM, int) in (None, progress.checksum()) else None


def _is_of(job: CalibrationJob, header: Header) -> bool:
    """An earlier glmtool wrote no sample and no checksum."""
    done = header.get(CHUNK_COUNT, int) or 0
    return (
        done <= len(job.chunks)
        and header.get(_RUN, str) == job.run_digest(done)
        and header.get(_SAMPLE, str) in (None, job.sample)
    )


def resumed(record: Path, job: CalibrationJob, force: bool, reporter: Reporter) -> Collected:
    """Return the progress in the record beside an output. A damaged record counts as none."""
    if (header := _our_record(record)) and not (force or _is_of(job, header)):
        raise ExistsError(
            f"{record} holds an unfinished run with another model, text or options.",
            "Repeat that command, or pass --force to start again.",
        )
    return _going_on(saved_progress(record, job), job, reporter)


def _going_on(progress: Collected | None, job: CalibrationJob, reporter: Reporter) -> Collected:
    if progress:
        reporter.notice(f"Going on after chunk {progress.chunks:,} of {len(job.chunks):,}.")
    return progress or Collected()


def _our_record(record: Path) -> Header | None:
    """Return a record's header. Whatever else has its name is refused, even with --force."""
    if not os.path.lexists(record):
        return None
    with suppress(GlmtoolError):
        if not record.is_symlink() and (header := read_header(record)).get(_RUN, str):
            return header
    raise ExistsError(
        f"glmtool needs the name {record}, and what is there is damaged or not its own.",
        "Move it away, or choose another output.",
    )


def remove_record(record: Path) -> None:
    """Remove a record of progress, if it is ours."""
    with suppress(ExistsError):
        if _our_record(record):
            record.unlink()


def run(
    job: CalibrationJob,
    progress: Collected,
    record: Path,
    devices: DeviceOptions,
    reporter: Reporter,
    ledger: Ledger | None = None,
) -> None:
    """Run the chunks that are left. The record is known by a `ledger`, or else by its header."""
    todo, next_save = job.chunks[progress.chunks :], 0.0
    with (
        job.running(progress.sums, devices, reporter) as runner,
        reporter.steps("Calibrating", len(todo)) as step,
    ):
        for chunk in todo:
            for logits, following in runner.scored(chunk, whole=True):
                progress.log_loss.add(-float(log_probabilities(logits)[following]))
            progress.chunks += 1
            if (started := time.monotonic()) >= next_save:
                progress.sums.require_finite()
                metadata = metadata_of(job, progress, []) | checks_of(job, progress)
                is_ours = not ledger and _our_record(record) is not None
                progress.sums.write(record, metadata, is_ours, job.file.local_files, ledger)
                next_save = started + _WORK_PER_SAVE * (time.monotonic() - started)
            step(f"perplexity {progress.log_loss.as_perplexity():.3f}")
    progress.sums.require_finite()


def metadata_of(
    job: CalibrationJob | None, progress: Collected, others: Sequence[Imatrix]
) -> Metadata:
    """Return the header of an imatrix that holds this progress and these other imatrices."""
    datasets = [Path(name).name for other in others for name in other.datasets]
    metadata: Metadata = {
        Keys.General.TYPE: "imatrix",
        DATASETS: strings([*datasets, *(job.datasets if job else ())]),
        CHUNK_COUNT: min(progress.chunks + sum(other.chunks for other in others), 2**32 - 1),
        CHUNK_SIZE: job.chunks.shape[1] if job else others[0].chunk_size or CHUNK_TOKENS,
        _FORMAT: _FORMAT_VERSION,
    }
    if model := next(filter(None, (job and job.model, *(other.model for other in others))), None):
        metadata[MODEL] = model
    if job and not others:
        metadata[_RUN] = job.run_digest(progress.chunks)
        metadata[_LOG_LOSS] = Typed(GGUFValueType.FLOAT64, list(astuple(progress.log_loss)))
    chunks = job.chunks[: progress.chunks] if job else None
    return metadata | imatrix_sketch_keys(chunks, others)


def checks_of(job: CalibrationJob, progress: Collected) -> Metadata:
    """Return the keys by which a later run notices other weights, or damage."""
    return {_SAMPLE: job.sample, _CHECKSUM: progress.checksum()}


def write_imatrix(
    job: CalibrationJob, path: Path, ledger: Ledger, devices: DeviceOptions, reporter: Reporter
) -> None:
    """Run the whole job in a work folder, from where an earlier run of it stopped."""
    record = progress_path(path)
    collected = _going_on(saved_progress(record, job), job, reporter)
    run(job, collected, record, devices, reporter, ledger)
    collected.sums.write(path, metadata_of(job, collected, []), False, job.file.local_files, ledger)
    ledger.remove(record)


def progress_path(imatrix: Path) -> Path:
    """Return where an unfinished imatrix's progress is saved."""
    return imatrix.with_name(f".{imatrix.name}{RECORD_SUFFIX}")
