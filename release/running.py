"""Run a model over a text in chunks, as llama-perplexity and llama-imatrix do."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..chat.loading import Loader, Loading
from ..chat.tokenizer import Tokenizer
from ..native import devices, trial
from ..native.context import Context, Entry
from ..native.model import Model
from ..native.observer import Observer
from ..report import GlmtoolError, Reporter
from ..storage.shards import Gguf, read_gguf
from ..vocab import Vocab

CHUNK_TOKENS = 512
_CHUNK_RANGE = (32, 1 << 17)
_LEAST_CHUNKS = 2  # llama.cpp's programs ask the same

Chunks = np.ndarray
"""Token ids, a row for each chunk."""


class Estimate(NamedTuple):
    value: float
    error: float
    """One standard error."""

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ± {self.error:{spec}}"


@dataclass
class Mean:
    count: float = 0
    total: float = 0
    squares: float = 0

    def add(self, value: float) -> None:
        self.count += 1
        self.total += value
        self.squares += value * value

    def estimate(self) -> Estimate:
        mean = self.total / self.count
        variance = max(self.squares / self.count - mean * mean, 0)
        return Estimate(mean, math.sqrt(variance / max(self.count - 1, 1)))

    def as_perplexity(self) -> Estimate:
        """If the values are negative log-likelihoods."""
        mean, error = self.estimate()
        perplexity = math.exp(min(mean, 700))
        return Estimate(perplexity, perplexity * error)


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


def check_chunking(size: int | None, most: int | None) -> None:
    if size is not None and not _CHUNK_RANGE[0] <= size <= _CHUNK_RANGE[1]:
        least, largest = _CHUNK_RANGE
        raise GlmtoolError(f"-c must be between {least} and {largest:,}, and is {size}.")
    if most is not None and most < 1:
        raise GlmtoolError(f"--chunks must be at least 1, and is {most}.")


def cut_into_chunks(
    tokens: Sequence[int], size: int, most: int | None, bos: int | None, origin: str
) -> Chunks:
    """What is left over is dropped, and BOS takes the place of each chunk's first token."""
    needed = size * min(most or _LEAST_CHUNKS, _LEAST_CHUNKS)
    if len(tokens) < needed:
        raise GlmtoolError(
            f"{origin} is too short: it has {len(tokens):,} tokens, and chunks of {size:,} need at "
            f"least {needed:,}. Give more text, or a smaller -c."
        )
    count = min(len(tokens) // size, most or len(tokens))
    chunks = np.array(tokens[: count * size], np.int32).reshape(count, size)
    if bos is not None:
        chunks[:, 0] = bos
    return chunks


def why_unloadable(files: Gguf) -> str | None:
    """Asked in a worker, since a bad file can abort the process that loads it."""
    try:
        files.require_whole()
    except GlmtoolError as error:
        return str(error)
    cause = trial.refusal(files.shards[0].path.absolute(), vocab_only=False)
    return cause and f"llama.cpp cannot load {files.shards[0].file}: {cause.rstrip('.')}."


def read_runnable(path: Path) -> Gguf:
    files = read_gguf(path)
    if cause := why_unloadable(files):
        raise GlmtoolError(cause)
    return files


@contextmanager
def open_tokenizer(files: Gguf) -> Iterator[tuple[Model, Tokenizer]]:
    """Without the weights, so that a bad text is refused before they load."""
    with closing(Model(files.shards[0].path, vocab_only=True)) as model:
        yield model, Tokenizer(model, Vocab.from_header(files.header), {}, parse_special=False)


def text_chunks(files: Gguf, text: str, origin: str, size: int, most: int | None) -> Chunks:
    with open_tokenizer(files) as (model, tokenizer):
        bos = model.added_bos
        tokens = [*([] if bos is None else [bos]), *tokenizer.encode(text.removesuffix("\n"))]
    return cut_into_chunks(tokens, size, most, bos, origin)


class Runner:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.vocab_size = context.model.vocab_size

    def logits(self, tokens: Sequence[int], first: int = 0) -> Iterator[np.ndarray]:
        """For each position from `first`, on an empty cache. Each is valid until the next."""
        context = self._context
        context.trim(0, 0)
        for start in range(0, len(tokens), context.batch_size):
            batch = range(start, min(start + context.batch_size, len(tokens)))
            context.decode([Entry(0, n, tokens[n], n >= first) for n in batch])
            yield from (context.logits_view(n - start) for n in batch if n >= first)

    def scored(self, chunk: np.ndarray, *, whole: bool = False) -> Iterator[tuple[np.ndarray, int]]:
        """Logits with the token that follows, for the second half, which has enough context.

        llama.cpp skips part of the last layer for the first half, unless `whole`.
        """
        tokens = chunk.tolist()
        half = len(tokens) // 2
        first = 0 if whole else half
        for position, logits in enumerate(self.logits(tokens, first), first):
            if half <= position < len(tokens) - 1:
                yield logits, tokens[position + 1]


@contextmanager
def running(
    files: Gguf,
    loading: Loading,
    size: int,
    reporter: Reporter,
    *,
    observer: Observer | None = None,
    exact: bool = False,
) -> Iterator[Runner]:
    loader = Loader(files, replace(loading, context=size), reporter)
    threads = loading.threads or devices.decode_threads()
    with (
        closing(loader.model()) as model,
        closing(Context(model, size, threads, observer=observer, exact=exact)) as context,
    ):
        yield Runner(context)
