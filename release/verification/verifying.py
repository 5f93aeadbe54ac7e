"""The verb `verify`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import Keys

from ...chat.loading import Loading
from ...convert.checkpoint.checkpoint import Checkpoint, open_checkpoint
from ...native.hardware import Hardware
from ...report import GlmtoolError, Reporter
from ...storage.files import LocalFile
from ...storage.output import check_output, require_apart
from ...storage.shards import Gguf, open_gguf
from ..running import (
    CHUNK_TOKENS,
    Chunks,
    Estimate,
    Runner,
    check_chunking,
    open_tokenizer,
    read_runnable,
    running,
    text_chunks,
    why_unloadable,
)
from ..texts import read_text_file
from . import oracle, rows, tokens
from .baseline import MAGIC, Quality, SavedLogits, measure, read_logits, save_logits
from .outcome import Step, judged
from .sample import TEXT
from .stopping import try_chat

_PROBE_TOKENS = 96


@dataclass(frozen=True)
class Verification:
    file: str
    steps: tuple[Step, ...]
    quality: Quality | None = None

    @property
    def passed(self) -> bool:
        return all(step.status != "failed" for step in self.steps)


@dataclass(frozen=True)
class Passage:
    """The text that a model and its baseline are compared on."""

    path: Path | None
    chunk_size: int | None
    most_chunks: int | None

    def __post_init__(self) -> None:
        check_chunking(self.chunk_size, self.most_chunks)

    def chunks(self, files: Gguf) -> Chunks:
        text = TEXT if self.path is None else read_text_file(self.path)
        origin, size = str(self.path or "The built-in text"), self.chunk_size or CHUNK_TOKENS
        return text_chunks(files, text, origin, size, self.most_chunks)


def verify(
    file: str | Path,
    *,
    source: str | Path | None = None,
    source_revision: str | None = None,
    baseline: str | Path | None = None,
    save_logits: str | Path | None = None,
    text: str | Path | None = None,
    context: int | None = None,
    chunks: int | None = None,
    max_kl: float | None = None,
    logits: bool = False,
    force: bool = False,
    threads: int | None = None,
    gpu_layers: int | None = None,
    hardware: Hardware | None = None,
    reporter: Reporter | None = None,
) -> Verification:
    """Run a GGUF, and hold it to its checkpoint. docs/verify.md describes the steps.

    `baseline` is a GGUF, or logits that `save_logits` wrote. With no baseline, the logits that are
    saved are the file's own. `text` is the path of what both are run on.
    """
    reporter = reporter or Reporter()
    loading = Loading(threads=threads, gpu_layers=gpu_layers, hardware=hardware or Hardware())
    passage = Passage(None if text is None else Path(text).expanduser(), context, chunks)
    if baseline is None and save_logits is None and passage != Passage(None, None, None):
        raise GlmtoolError("--text, -c and --chunks are for a --baseline, or --save-logits.")
    if baseline is None and max_kl is not None:
        raise GlmtoolError("--max-kl needs a --baseline.")
    checkpoint = None
    if source is not None:
        checkpoint = open_checkpoint(source, reporter, revision=source_revision, stream=True)
    if logits:
        oracle.require_transformers(checkpoint)
    files = open_gguf(LocalFile(Path(file).expanduser()))
    name = str(files.shards[0].file)
    if cause := why_unloadable(files):
        return Verification(name, (judged("loading", False, cause),))
    steps = [judged("loading", True, "llama.cpp loads it."), *_against(files, checkpoint, reporter)]
    quality, keep = None, None if save_logits is None else Path(save_logits).expanduser()
    with _baseline(files, baseline, passage, keep, force, loading, reporter) as saved:
        size = max(_PROBE_TOKENS, saved.chunks.shape[1] if saved else 0)
        with running(files, loading, size, reporter, exact=logits and not saved) as runner:
            steps += _probe(files, runner, checkpoint if logits else None)
            if saved and baseline is not None:
                quality = measure(runner, saved, reporter)
                steps.append(_judge_quality(quality, max_kl))
    return Verification(name, (*steps, try_chat(files, loading, reporter)), quality)


def _against(files: Gguf, checkpoint: Checkpoint | None, reporter: Reporter) -> list[Step]:
    if checkpoint is None:
        return [Step(name, "skipped", "It needs --source.") for name in (tokens.NAME, rows.NAME)]
    return [
        tokens.compare_token_ids(files, checkpoint.tokenizer),
        rows.compare_rows(files, checkpoint, reporter),
    ]


@contextmanager
def _baseline(
    files: Gguf,
    baseline: str | Path | None,
    passage: Passage,
    keep: Path | None,
    force: bool,
    loading: Loading,
    reporter: Reporter,
) -> Iterator[SavedLogits | None]:
    """The baseline runs first and alone, so that only one model is in memory."""
    if baseline is None and keep is None:
        yield None
        return
    path = files.shards[0].path if baseline is None else Path(baseline).expanduser()
    if LocalFile(path).size() and LocalFile(path).read(0, len(MAGIC)) == MAGIC:
        if keep:
            raise GlmtoolError(f"{path} is saved logits already, so leave out --save-logits.")
        yield _matching(read_logits(path), files, passage)
        return
    other = read_runnable(path)
    if keep:
        require_apart([keep], [*files.paths, *other.paths, passage.path])
        check_output(keep, 0, force)
    chunks = passage.chunks(other)
    if _vocab_size(other) != _vocab_size(files) or not np.array_equal(
        chunks, passage.chunks(files)
    ):
        raise GlmtoolError(f"{path} has another vocabulary, so it cannot be the baseline.")
    with tempfile.TemporaryDirectory(prefix="glmtool-") as scratch:
        with running(other, loading, chunks.shape[1], reporter) as runner:
            place = keep or Path(scratch, "baseline.logits")
            saved = save_logits(runner, chunks, place, force=force, reporter=reporter)
        yield saved


def _matching(saved: SavedLogits, files: Gguf, passage: Passage) -> SavedLogits:
    """Saved logits hold their own text, so the options may only agree with it."""
    count, size = saved.chunks.shape
    if saved.vocab_size != _vocab_size(files):
        raise GlmtoolError(f"{saved.path} is of a model with another vocabulary.")
    if passage.chunk_size not in (None, size) or passage.most_chunks not in (None, count):
        raise GlmtoolError(
            f"{saved.path} holds {count:,} chunks of {size:,} tokens. Leave out -c and --chunks."
        )
    if passage.path:
        given = Passage(passage.path, size, count).chunks(files)
        if not np.array_equal(given[:, 1:], saved.chunks[:, 1:]):
            raise GlmtoolError(f"{saved.path} was not made from {passage.path}. Leave out --text.")
    with open_tokenizer(files) as (model, _):
        if model.added_bos is not None:  # llama-perplexity saves the tokens that it replaced
            saved.chunks[:, 0] = model.added_bos
    return saved


def _vocab_size(files: Gguf) -> int:
    return len(files.header.get_list(Keys.Tokenizer.LIST, str))


def _probe(files: Gguf, runner: Runner, checkpoint: Checkpoint | None) -> list[Step]:
    with open_tokenizer(files) as (_, tokenizer):
        ids = [*tokenizer.text_prefix, *tokenizer.encode(TEXT)][:_PROBE_TOKENS]
    logits = np.array([row.copy() for row in runner.logits(ids)])
    if not np.isfinite(logits).all():
        return [judged("logits", False, "Some are a NaN or an infinity. Try `check --deep`.")]
    if not np.ptp(logits, axis=1).any():
        return [judged("logits", False, "Every token is as likely as any other.")]
    finite = judged("logits", True, f"They are finite over {len(ids)} tokens.")
    return [
        finite,
        *([oracle.compare_logits(files, checkpoint, ids, logits)] if checkpoint else []),
    ]


def _judge_quality(quality: Quality | None, max_kl: float | None) -> Step:
    if quality is None:
        return judged("baseline", False, "Its logits are not finite on the text.")
    divergence = Estimate(quality.kl_divergence, quality.kl_divergence_error)
    agreement = Estimate(100 * quality.top_1_agreement, 100 * quality.top_1_agreement_error)
    ours = Estimate(quality.perplexity, quality.perplexity_error)
    theirs = Estimate(quality.baseline_perplexity, quality.baseline_perplexity_error)
    is_over = max_kl is not None and not divergence.value <= max_kl
    return judged(
        "baseline",
        not is_over,
        f"KL divergence {divergence:.5f}{f', over the limit of {max_kl:g}' if is_over else ''}. "
        f"Top-1 agreement {agreement:.1f}%. Perplexity {ours:.3f} against {theirs:.3f}. "
        f"Over {quality.tokens:,} tokens.",
    )
