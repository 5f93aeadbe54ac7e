"""The verb `imatrix`."""

import hashlib
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path

import numpy as np
from gguf import GGUFValueType, Keys

from ...chat.loading import Loading
from ...convert.from_gguf import lazy_tensors
from ...convert.quant.coverage import OUTPUT, match_imatrix, weights_fingerprint
from ...convert.quant.imatrix import CHUNK_COUNT, CHUNK_SIZE, DATASETS, MODEL, Imatrix, read_imatrix
from ...native.hardware import Hardware
from ...native.observer import Observer
from ...report import GlmtoolError, Reporter
from ...storage.header import Metadata, Typed, encode_header, strings
from ...storage.output import check_output
from ...storage.reader import read_header
from ...storage.resume import RECORD_SUFFIX
from ...storage.shards import Gguf
from ..running import (
    CHUNK_TOKENS,
    Chunks,
    Mean,
    check_chunking,
    cut_into_chunks,
    log_probabilities,
    open_tokenizer,
    read_runnable,
    running,
)
from ..texts import read_text_file
from ..view import EMBEDDING, View
from .corpus import conversation_tokens, read_conversations, text_tokens
from .sums import Sums

_FORMAT, _RUN, _SURPRISE = "glmtool.imatrix.version", "glmtool.imatrix.run", "glmtool.imatrix.nll"
_FORMAT_VERSION = 1
_WORK_PER_SAVE = 50  # so that saving takes a fiftieth of the time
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


@dataclass
class _Progress:
    sums: Sums = field(default_factory=Sums)
    surprise: Mean = field(default_factory=Mean)
    chunks: int = 0


@dataclass(frozen=True)
class _Job:
    files: Gguf
    chunks: Chunks
    weights: dict[str, None]
    datasets: list[str]
    model: str | None
    """The fingerprint of its weights."""
    digest: bytes
    """Of all that decides the result, but the tokens."""

    def run_digest(self, done: int) -> str:
        return hashlib.sha256(self.digest + self.chunks[:done].tobytes()).hexdigest()


def imatrix(
    model: str | Path | None,
    output: str | Path,
    *,
    text: str | Path | None = None,
    messages: str | Path | None = None,
    merge: Sequence[str | Path] = (),
    context: int | None = None,
    chunks: int | None = None,
    process_output: bool = False,
    parse_special: bool = False,
    force: bool = False,
    threads: int | None = None,
    gpu_layers: int | None = None,
    hardware: Hardware | None = None,
    reporter: Reporter | None = None,
) -> Calibration:
    """Run a GGUF over `text` and `messages`, both paths, and write its importance matrix.

    The matrices in `merge` are added to it. With only those, `model` may be None. A call that was
    interrupted goes on from where it was.
    """
    reporter, path = reporter or Reporter(), Path(output).expanduser()
    check_chunking(context, chunks)
    loading = Loading(threads=threads, gpu_layers=gpu_layers, hardware=hardware or Hardware())
    sources = [None if each is None else Path(each).expanduser() for each in (text, messages)]
    if not (any(sources) or merge) or (any(sources) and model is None):
        raise GlmtoolError("Give a MODEL with --text or --messages, or matrices to --merge.")
    others = [read_imatrix(Path(each).expanduser()) for each in merge]
    if len({other.model for other in others} - {None}) > 1:
        raise GlmtoolError("The matrices to merge were made for different models.")
    files = None if model is None else read_runnable(Path(model).expanduser())
    if files and path.resolve() in [shard.path.resolve() for shard in files.shards]:
        raise GlmtoolError(f"{path} is the model itself. Choose another -o.")
    if files:
        for other in others:
            match_imatrix(other, lazy_tensors(files))

    job, progress = None, _Progress()
    if files and any(sources):
        tokens = _tokens(
            files, sources[0], sources[1], context or CHUNK_TOKENS, chunks, parse_special
        )
        job = _job(files, tokens, [each.name for each in sources if each], process_output)
        if not (others or force) and (finished := _saved(path, job, len(tokens))):
            reporter.notice(f"Keeping {path}, which is finished.")
            return _describe(path, finished, finished.chunks, files)
    check_output(path, 0, force)
    record = path.with_name(f".{path.name}{RECORD_SUFFIX}")
    if job:
        progress = _resumed(record, job, force, reporter)
        _run(job, progress, record, loading, reporter)
    for other in others:
        progress.sums.add(other)
    metadata = _metadata(job, progress, others)
    progress.sums.write(path, metadata, force)
    record.unlink(missing_ok=True)
    return _describe(path, progress, progress.chunks + sum(o.chunks for o in others), files)


def _tokens(
    files: Gguf,
    text: Path | None,
    messages: Path | None,
    size: int,
    most: int | None,
    parse_special: bool,
) -> Chunks:
    view, tokens = View(files), []
    with open_tokenizer(files) as (model, _):
        if messages:
            enough = size * most if most else sys.maxsize
            conversations = read_conversations(messages)
            tokens += conversation_tokens(view, model, conversations, parse_special, enough)
        if text:
            tokens += text_tokens(view, model, read_text_file(text), parse_special)
        origin = " with ".join(str(each) for each in (messages, text) if each)
        return cut_into_chunks(tokens, size, most, model.added_bos, origin)


def _job(files: Gguf, chunks: Chunks, datasets: list[str], process_output: bool) -> _Job:
    ends = (OUTPUT, EMBEDDING) if process_output else ()
    weights = dict.fromkeys(n for n in files.tensors if n.startswith("blk.") or n in ends)
    digest = hashlib.sha256(repr((chunks.shape[1], list(weights))).encode())
    digest.update(encode_header(files.header.metadata, []))
    for tensor in files.tensors.values():
        digest.update(tensor.shard.file.read(tensor.start, min(tensor.size, 1024)))
    model = weights_fingerprint(lazy_tensors(files))
    return _Job(files, chunks, weights, datasets, model, digest.digest())


def _saved(path: Path, job: _Job, chunks: int | None = None) -> _Progress | None:
    """What this job wrote there, if it did."""
    try:
        header, saved = read_header(path), read_imatrix(path)
    except GlmtoolError:
        return None
    is_ours = header.get(_RUN, str) == job.run_digest(saved.chunks)
    if not is_ours or saved.chunks > len(job.chunks) or chunks not in (None, saved.chunks):
        return None
    progress = _Progress(surprise=Mean(*header.get_list(_SURPRISE, float)), chunks=saved.chunks)
    progress.sums.add(saved)
    return progress


def _resumed(record: Path, job: _Job, force: bool, reporter: Reporter) -> _Progress:
    if progress := _saved(record, job):
        reporter.notice(f"Going on after chunk {progress.chunks:,} of {len(job.chunks):,}.")
    elif record.exists() and not force:
        raise GlmtoolError(
            f"{record} holds an unfinished run with another model, text or options. Repeat that "
            "command, or pass --force to start again."
        )
    return progress or _Progress()


def _run(
    job: _Job, progress: _Progress, record: Path, loading: Loading, reporter: Reporter
) -> None:
    observer, todo = Observer(job.weights, progress.sums.see), job.chunks[progress.chunks :]
    next_save = 0.0
    with (
        running(job.files, loading, job.chunks.shape[1], reporter, observer=observer) as runner,
        reporter.steps("Calibrating", len(todo)) as step,
    ):
        for chunk in todo:
            for logits, following in runner.scored(chunk, whole=True):
                progress.surprise.add(-float(log_probabilities(logits)[following]))
            progress.chunks += 1
            if (started := time.monotonic()) >= next_save:
                progress.sums.require_finite()
                progress.sums.write(record, _metadata(job, progress, []), True)
                next_save = started + _WORK_PER_SAVE * (time.monotonic() - started)
            step(f"perplexity {progress.surprise.as_perplexity():.3f}")
    progress.sums.require_finite()


def _metadata(job: _Job | None, progress: _Progress, others: Sequence[Imatrix]) -> Metadata:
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
        metadata[_SURPRISE] = Typed(GGUFValueType.FLOAT64, list(astuple(progress.surprise)))
    return metadata


def _describe(path: Path, progress: _Progress, chunks: int, files: Gguf | None) -> Calibration:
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
