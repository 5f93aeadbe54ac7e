"""Perplexity, KL divergence and top-1 agreement, against logits in llama-perplexity's format.

The file has `_logits_`, three 32-bit sizes and every chunk's tokens. Then for each scored token it
has a scale, an offset, and 16 bits for each log-probability, down to 16 below the highest.
"""

import math
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..report import DamagedError, InputError, Reporter
from ..storage.disk.input import LocalFile
from ..storage.disk.output import whole_file
from ..storage.disk.ownership import Inputs, Ledger
from .corpus import Chunks
from .runner import Runner
from .statistics import Estimate, Mean, log_probabilities

MAGIC = b"_logits_"
_START = struct.Struct("<8siii")
_DEPTH = 16
_LEVELS = 65535


@dataclass(frozen=True)
class Quality:
    """How close a model is to its baseline. Each `_error` is one standard error."""

    tokens: int
    perplexity: float
    perplexity_error: float
    baseline_perplexity: float
    baseline_perplexity_error: float
    kl_divergence: float
    kl_divergence_error: float
    top_1_agreement: float
    top_1_agreement_error: float
    kl_divergence_99_9: float = math.nan
    """The 99.9th percentile over tokens, which shows rare but large departures."""


@dataclass(frozen=True)
class SavedLogits:
    """A file of a baseline's logits, and the tokens that it was run on."""

    file: LocalFile
    chunks: Chunks
    vocab_size: int

    @property
    def record(self) -> np.dtype:
        padded = self.vocab_size + self.vocab_size % 2
        return np.dtype([("scale", "<f4"), ("least", "<f4"), ("levels", "<u2", padded)])

    def offset(self, chunk: int) -> int:
        """Return where a chunk's records begin in the file."""
        scored = _scored_tokens(self.chunks.shape[1])
        return _START.size + self.chunks.nbytes + chunk * scored * self.record.itemsize


def _scored_tokens(chunk_size: int) -> int:
    return chunk_size - 1 - chunk_size // 2


def read_logits(path: Path) -> SavedLogits:
    """Open a file of saved logits, and check its size and its tokens."""
    file = LocalFile(path)
    _, size, vocab_size, count = _START.unpack(file.read(0, _START.size).ljust(_START.size, b"\0"))
    row = 8 + 2 * (vocab_size + vocab_size % 2)
    expected = _START.size + count * (4 * size + _scored_tokens(size) * row)
    if min(size - 3, vocab_size, count) < 1 or expected != file.size():
        raise DamagedError(f"{path} is cut short or damaged.", "Save the logits again.")
    file.read_into((chunks := np.empty((count, size), "<i4")).data, _START.size)
    if not 0 <= chunks.min() <= chunks.max() < vocab_size:
        raise DamagedError(f"{path} has tokens outside its vocabulary.", "Save the logits again.")
    return SavedLogits(file, chunks, vocab_size)


def save_logits(
    runner: Runner,
    chunks: Chunks,
    path: Path,
    *,
    force: bool,
    inputs: Inputs,
    reporter: Reporter,
    ledger: Ledger | None = None,
) -> SavedLogits:
    """Run a model over the chunks, and write its logits."""
    saved = SavedLogits(LocalFile(path), chunks, runner.vocab_size)
    record, offset = np.zeros(1, saved.record), saved.offset(0)
    with (
        whole_file(path, saved.offset(len(chunks)), force, inputs, ledger=ledger) as file,
        reporter.steps("Running the baseline", len(chunks)) as step,
    ):
        count, size = chunks.shape
        file.write(0, _START.pack(MAGIC, size, saved.vocab_size, count) + chunks.tobytes())
        for chunk in chunks:
            for logits, _ in runner.scored(chunk):
                if not np.isfinite(logits).all():
                    raise InputError("The baseline's logits are not finite.", "Use another one.")
                logs = log_probabilities(logits)
                least = max(logs.min(), logs.max() - _DEPTH)
                scale = (logs.max() - least) / _LEVELS
                record["scale"], record["least"] = scale, least
                levels = np.rint((logs - least) / (scale or 1)).clip(0, _LEVELS)
                record["levels"][0, : len(levels)] = levels
                file.write(offset, record.view(np.uint8).data)
                offset += record.nbytes
            step("")
    return saved


def perplexity_of(runner: Runner, chunks: Chunks, reporter: Reporter) -> Estimate:
    """Measure a model's perplexity on the chunks."""
    log_loss = Mean()
    with reporter.steps("Measuring perplexity", len(chunks)) as step:
        for chunk in chunks:
            for logits, following in runner.scored(chunk):
                log_loss.add(-float(log_probabilities(logits)[following]))
            step(f"perplexity {log_loss.as_perplexity():.3f}")
    return log_loss.as_perplexity()


def measure(
    runner: Runner, saved: SavedLogits, reporter: Reporter, chunks: int | None = None
) -> Quality | None:
    """Compare a model with the saved logits' first `chunks`. None if its own are not finite."""
    log_loss, their_log_loss, divergence, agreement = Mean(), Mean(), Mean(), Mean()
    offset, size, each = saved.offset(0), saved.record.itemsize, []
    with reporter.steps("Comparing with the baseline", len(saved.chunks[:chunks])) as step:
        for chunk in saved.chunks[:chunks]:
            for logits, following in runner.scored(chunk):
                (record,) = np.frombuffer(saved.file.read(offset, size), saved.record)
                offset += size
                levels = record["levels"][: saved.vocab_size]
                theirs, ours = levels * record["scale"] + record["least"], log_probabilities(logits)
                if not math.isfinite(ours[following]):
                    return None
                likely = np.flatnonzero(theirs > -_DEPTH)
                each.append(float(np.sum(np.exp(theirs[likely]) * (theirs - ours)[likely])))
                divergence.add(each[-1])
                log_loss.add(-float(ours[following]))
                their_log_loss.add(-float(theirs[following]))
                agreement.add(float(levels.argmax() == ours.argmax()))
            step(f"KL divergence {divergence.estimate():.4f}")
    saved.file.require_unchanged()
    perplexities = (*log_loss.as_perplexity(), *their_log_loss.as_perplexity())
    agreements = (*divergence.estimate(), *agreement.estimate())
    return Quality(
        int(log_loss.count),
        *perplexities,
        *agreements,
        kl_divergence_99_9=float(np.percentile(each, 99.9)),
    )
