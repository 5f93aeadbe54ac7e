"""Perplexity, KL divergence and top-1 agreement, against logits in llama-perplexity's format.

The file has `_logits_`, three 32-bit sizes and every chunk's tokens. Then for each scored token it
has a scale, an offset, and 16 bits for each log-probability, down to 16 below the highest.
Notes of ours may follow, where llama-perplexity does not read: `_glmtool`, their size, and bytes.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..report import DamagedError, InputError, Reporter
from ..storage.disk.input import LocalFile
from ..storage.disk.output import whole_file
from ..storage.disk.ownership import Inputs, Ledger
from .corpus import Chunks
from .quality import ChunkScores, Quality, quality_of
from .runner import Runner
from .statistics import Estimate, as_perplexity, log_probabilities, mean_over_chunks

MAGIC = b"_logits_"
_START = struct.Struct("<8siii")
_NOTES_MAGIC = b"_glmtool"
_NOTES_START = struct.Struct("<8sQ")
_DEPTH = 16
_LEVELS = 65535
_SUM_TOLERANCE = 0.005


@dataclass(frozen=True)
class SavedLogits:
    """A file of a baseline's logits, and the tokens that it was run on."""

    file: LocalFile
    chunks: Chunks
    vocab_size: int
    notes: bytes = b""

    @property
    def record(self) -> np.dtype:
        padded = self.vocab_size + self.vocab_size % 2
        return np.dtype([("scale", "<f4"), ("least", "<f4"), ("levels", "<u2", padded)])

    def offset(self, chunk: int) -> int:
        """Return where a chunk's records begin in the file."""
        scored = _scored_tokens(self.chunks.shape[1])
        return _START.size + self.chunks.nbytes + chunk * scored * self.record.itemsize


def is_saved_logits(path: Path) -> bool:
    """True if a file begins as saved logits do."""
    return LocalFile(path).read(0, len(MAGIC)) == MAGIC


def _notes_heading(size: int) -> bytes:
    return _NOTES_START.pack(_NOTES_MAGIC, size) if size else b""


def _scored_tokens(chunk_size: int) -> int:
    return chunk_size - 1 - chunk_size // 2


def read_logits(path: Path) -> SavedLogits:
    """Open a file of saved logits, and check its size and its tokens."""
    file = LocalFile(path)
    _, size, vocab_size, count = _START.unpack(file.read(0, _START.size).ljust(_START.size, b"\0"))
    row = 8 + 2 * (vocab_size + vocab_size % 2)
    end = _START.size + count * (4 * size + _scored_tokens(size) * row)
    notes_size = max(file.size() - end - _NOTES_START.size, 0)
    is_cut = min(size - 3, vocab_size, count) < 1 or end > file.size()
    if is_cut or file.read(end, _NOTES_START.size) != _notes_heading(notes_size):
        raise DamagedError(f"{path} is cut short or damaged.", "Save the logits again.")
    file.read_into((chunks := np.empty((count, size), "<i4")).data, _START.size)
    if not 0 <= chunks.min() <= chunks.max() < vocab_size:
        raise DamagedError(f"{path} has tokens outside its vocabulary.", "Save the logits again.")
    return SavedLogits(file, chunks, vocab_size, file.read(end + _NOTES_START.size, notes_size))


def save_logits(
    runner: Runner,
    chunks: Chunks,
    path: Path,
    *,
    force: bool,
    inputs: Inputs,
    reporter: Reporter,
    ledger: Ledger | None = None,
    notes: bytes = b"",
) -> SavedLogits:
    """Run a model over the chunks, and write its logits."""
    saved = SavedLogits(LocalFile(path), chunks, runner.vocab_size, notes)
    end, ending = saved.offset(len(chunks)), _notes_heading(len(notes)) + notes
    record, offset = np.zeros(1, saved.record), saved.offset(0)
    with (
        whole_file(path, end + len(ending), force, inputs, ledger=ledger) as file,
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
        if notes:
            file.write(end, ending)
    return saved


def perplexity_of(runner: Runner, chunks: Chunks, reporter: Reporter) -> Estimate:
    """Measure a model's perplexity on the chunks."""
    losses: list[list[float]] = []

    def so_far() -> Estimate:
        return as_perplexity(mean_over_chunks(np.array(losses)))

    with reporter.steps("Measuring perplexity", len(chunks)) as step:
        for chunk in chunks:
            losses.append([-float(log_probabilities(row)[n]) for row, n in runner.scored(chunk)])
            step(f"perplexity {so_far():.3f}")
    return so_far()


def measure(
    runner: Runner, saved: SavedLogits, reporter: Reporter, chunks: int | None = None
) -> Quality | None:
    """Compare a model with the saved logits' first `chunks`. None if its own are not finite."""
    count = len(saved.chunks[:chunks])
    scores = score_chunks(runner, [(saved, index) for index in range(count)], reporter)
    return quality_of(scores) if scores else None


def score_chunks(
    runner: Runner, places: Sequence[tuple[SavedLogits, int]], reporter: Reporter
) -> list[ChunkScores] | None:
    """Compare a model with these chunks of saved logits. None if its own are not finite."""
    scores, total = [], 0.0
    with reporter.steps("Comparing with the baseline", len(places)) as step:
        for saved, index in places:
            if (scored := _score_chunk(runner, saved, index)) is None:
                return None
            scores.append(scored)
            total += scored.divergence.mean()
            step(f"KL divergence {total / len(scores):.4f}")
    return scores


def _score_chunk(runner: Runner, saved: SavedLogits, index: int) -> ChunkScores | None:
    offset, size, rows = saved.offset(index), saved.record.itemsize, []
    for logits, following in runner.scored(saved.chunks[index]):
        (record,) = np.frombuffer(saved.file.read(offset, size), saved.record)
        offset += size
        levels = record["levels"][: saved.vocab_size]
        with np.errstate(all="ignore"):  # damaged bytes may be any number
            probabilities = np.exp(theirs := levels * record["scale"] + record["least"])
            _require_distribution(probabilities, saved)
        ours = log_probabilities(logits)
        if not np.isfinite(ours[following]):
            return None
        likely = np.flatnonzero(theirs > -_DEPTH)
        divergence = np.sum(probabilities[likely] * (theirs - ours)[likely])
        agrees = levels.argmax() == ours.argmax()
        rows.append((divergence, agrees, -ours[following], -theirs[following]))
    saved.file.require_unchanged()
    return ChunkScores(*np.array(rows, np.float64).T)


def _require_distribution(probabilities: np.ndarray, saved: SavedLogits) -> None:
    """The format has no checksum. A row adds up to 1, and what its rarest tokens were raised by."""
    total, raised = probabilities.sum(), len(probabilities) * np.exp(-_DEPTH)
    if not 1 - _SUM_TOLERANCE <= total <= 1 + _SUM_TOLERANCE + raised:
        raise DamagedError(
            f"{saved.file} is damaged: a token's probabilities add up to {total:.4g}, and not 1.",
            "Save the logits again.",
        )
