"""The verb `imatrix`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...chat.loading import Loading
from ...convert.from_gguf import lazy_tensors
from ...convert.quant.coverage import match_imatrix
from ...convert.quant.imatrix import read_imatrix
from ...native.hardware import Hardware
from ...report import GlmtoolError, Reporter
from ...storage.output import check_output, require_apart
from ...storage.resume import RECORD_SUFFIX
from ...storage.shards import Gguf
from ..running import CHUNK_TOKENS, check_chunking, read_runnable
from .corpus import corpus_chunks
from .job import Progress, make_job, metadata_of, resumed, run, saved_progress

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
    require_apart([path], [*sources, *(files.paths if files else ())])
    if files:
        for other in others:
            match_imatrix(other, lazy_tensors(files))

    job, progress = None, Progress()
    if files and any(sources):
        tokens = corpus_chunks(
            files, sources[0], sources[1], context or CHUNK_TOKENS, chunks, parse_special
        )
        job = make_job(files, tokens, [each.name for each in sources if each], process_output)
        if not (others or force) and (finished := saved_progress(path, job, len(tokens))):
            reporter.notice(f"Keeping {path}, which is finished.")
            return _describe(path, finished, finished.chunks, files)
    check_output(path, 0, force)
    record = path.with_name(f".{path.name}{RECORD_SUFFIX}")
    if job:
        progress = resumed(record, job, force, reporter)
        run(job, progress, record, loading, reporter)
    for other in others:
        progress.sums.add(other)
    metadata = metadata_of(job, progress, others)
    progress.sums.write(path, metadata, force)
    record.unlink(missing_ok=True)
    return _describe(path, progress, progress.chunks + sum(o.chunks for o in others), files)


def _describe(path: Path, progress: Progress, chunks: int, files: Gguf | None) -> Calibration:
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
