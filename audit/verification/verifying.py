"""The verb `verify`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...convert.read.checkpoint.checkpoint import Checkpoint, open_checkpoint
from ...library.resolve import fetch_gguf
from ...measure.corpus import LONGEST_PREFIX, text_chunks
from ...measure.logits import (
    MAGIC,
    Quality,
    SavedLogits,
    measure,
    perplexity_of,
    read_logits,
    save_logits,
)
from ...measure.runner import Runner, open_tokenizer, read_runnable, running, why_unloadable
from ...measure.sample_text import TEXT
from ...measure.statistics import Estimate
from ...model.model_file import ModelFile, open_model
from ...options.audit import VerifyOptions
from ...options.declare import input_paths
from ...options.measure import TextOptions
from ...options.running import DeviceOptions
from ...report import MismatchError, OptionError, Reporter
from ...storage.disk.input import LocalFile
from ...storage.disk.output import check_output
from ...storage.disk.ownership import require_apart, require_no_model
from ...storage.disk.work import scratch_file
from . import oracle, rows, tokens
from .outcome import StepResult, judged, skipped
from .stopping import try_chat

SOURCE_STEPS = (tokens.NAME, rows.NAME)
_PROBE_TOKENS = 96


@dataclass(frozen=True)
class Verification:
    """The result of `verify`: each step, and the figures against a baseline if there was one."""

    file: str
    steps: tuple[StepResult, ...]
    quality: Quality | None = None
    perplexity: float | None = None
    """None unless it was run on a text. It needs no baseline."""
    perplexity_error: float | None = None

    @property
    def passed(self) -> bool:
        return all(step.status != "failed" for step in self.steps)


def verify_file(
    file: str | Path,
    options: VerifyOptions,
    passage: TextOptions,
    devices: DeviceOptions,
    reporter: Reporter,
) -> Verification:
    """Run `verify` on one GGUF, against the checkpoint that the options name."""
    checkpoint = options.origin and open_checkpoint(options.origin, reporter)
    return verify_against(checkpoint, file, options, passage, devices, reporter)


def verify_against(
    checkpoint: Checkpoint | None,
    file: str | Path,
    options: VerifyOptions,
    passage: TextOptions,
    devices: DeviceOptions,
    reporter: Reporter,
) -> Verification:
    """Do the work of `verify_file` with a source that is already open."""
    baseline, logits = options.baseline, options.logits
    if logits:
        oracle.require_transformers(checkpoint)
    model = open_model(LocalFile(fetch_gguf(file, reporter)))
    name = str(model)
    if cause := why_unloadable(model):
        return Verification(name, (judged("loading", False, cause),))
    steps = [judged("loading", True, "llama.cpp loads it.")]
    if checkpoint:
        steps.append(tokens.compare_token_ids(model, checkpoint.tokenizer))
        steps.append(rows.compare_rows(model, checkpoint, reporter))
    else:
        steps += [skipped(step, "It needs --source.") for step in SOURCE_STEPS]
    quality, perplexity = None, None
    wants_perplexity = baseline is None and not options.save_logits and passage != TextOptions()
    chunks = text_chunks(model, passage) if wants_perplexity else None
    with _baseline(model, checkpoint, options, passage, devices, reporter) as saved:
        chunks = saved.chunks if saved else chunks
        size = max(_PROBE_TOKENS, 0 if chunks is None else chunks.shape[1])
        exact = logits and chunks is None
        with running(model, devices, size, reporter, exact=exact, may_prefer=True) as runner:
            steps += _probe(model, runner, checkpoint if logits else None)
            if saved and baseline is not None:
                quality = measure(runner, saved, reporter)
                steps.append(_judge_quality(quality, options.max_kl))
                perplexity = quality and Estimate(quality.perplexity, quality.perplexity_error)
            elif chunks is not None and not saved:
                perplexity = perplexity_of(runner, chunks, reporter)
                is_finite = math.isfinite(perplexity.value)
                steps.append(judged("perplexity", is_finite, f"It is {perplexity:.3f}."))
    steps.append(try_chat(model, devices, reporter))
    return Verification(name, tuple(steps), quality, *(perplexity or ()))


@contextmanager
def _baseline(
    model: ModelFile,
    checkpoint: Checkpoint | None,
    options: VerifyOptions,
    passage: TextOptions,
    devices: DeviceOptions,
    reporter: Reporter,
) -> Iterator[SavedLogits | None]:
    """The baseline runs first and alone, so that only one model is in memory."""
    keep, force = options.save_logits, options.force
    if options.baseline is None and keep is None:
        yield None
        return
    path = fetch_gguf(options.baseline or model.path, reporter)
    if LocalFile(path).size() and LocalFile(path).read(0, len(MAGIC)) == MAGIC:
        if keep:
            raise OptionError(f"{path} is saved logits already, so leave out --save-logits.")
        yield _matching(read_logits(path), model, passage)
        return
    other = read_runnable(path)
    inputs = [*model.local_files, *other.local_files, *map(LocalFile, input_paths(passage))]
    if keep:
        sources = checkpoint.sources if checkpoint else ()
        theirs = (file for each in sources for file in (*each.model_files(), *each.inputs.values()))
        require_apart([keep], [*inputs, *theirs])
        require_no_model(keep)
        check_output(keep, 0, force)
    chunks = text_chunks(other, passage)
    is_same_size = len(other.vocab.tokens) == len(model.vocab.tokens)
    if not (is_same_size and np.array_equal(chunks, text_chunks(model, passage))):
        raise MismatchError(f"{path} has another vocabulary, so it cannot be the baseline.")
    with nullcontext(keep) if keep else scratch_file("baseline.logits") as place:
        with running(other, devices, chunks.shape[1], reporter) as runner:
            saved = save_logits(
                runner, chunks, place, force=force, inputs=inputs, reporter=reporter
            )
        yield saved


def _matching(saved: SavedLogits, model: ModelFile, passage: TextOptions) -> SavedLogits:
    """Saved logits hold their own text, so the options may only agree with it."""
    count, size = saved.chunks.shape
    if saved.vocab_size != len(model.vocab.tokens):
        raise MismatchError(f"{saved.file} is of a model with another vocabulary.")
    if passage.context not in (None, size) or passage.chunks not in (None, count):
        raise MismatchError(
            f"{saved.file} holds {count:,} chunks of {size:,} tokens.", "Leave out -c and --chunks."
        )
    if passage.text:
        given = text_chunks(model, TextOptions(text=passage.text, context=size, chunks=count))
        if not np.array_equal(given[:, LONGEST_PREFIX:], saved.chunks[:, LONGEST_PREFIX:]):
            raise MismatchError(
                f"{saved.file} was not made from {passage.text}.", "Leave out --text."
            )
    with open_tokenizer(model) as (loaded, _):
        if loaded.added_bos is not None:  # llama-perplexity saves the tokens that it replaced
            saved.chunks[:, 0] = loaded.added_bos
    return saved


def _probe(model: ModelFile, runner: Runner, checkpoint: Checkpoint | None) -> Iterator[StepResult]:
    with open_tokenizer(model) as (_, tokenizer):
        ids = [*tokenizer.text_prefix, *tokenizer.encode(TEXT)][:_PROBE_TOKENS]
    logits = np.array([row.copy() for row in runner.logits(ids)])
    if not np.isfinite(logits).all():
        yield judged("logits", False, "Some are a NaN or an infinity. Try `check --deep`.")
    elif not np.ptp(logits, axis=1).any():
        yield judged("logits", False, "Every token is as likely as any other.")
    else:
        yield judged("logits", True, f"They are finite over {len(ids)} tokens.")
        if checkpoint:
            yield oracle.compare_logits(model, checkpoint, ids, logits)


def _judge_quality(quality: Quality | None, max_kl: float | None) -> StepResult:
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
        f"99.9th percentile {quality.kl_divergence_99_9:.4f}. "
        f"Top-1 agreement {agreement:.1f}%. Perplexity {ours:.3f} against {theirs:.3f}. "
        f"Over {quality.tokens:,} tokens.",
    )
