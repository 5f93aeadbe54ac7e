"""Run a model over a text in chunks, as llama-perplexity and llama-imatrix do.

GLM's [gMASK]<sop>, or the BOS if the vocabulary adds one, replaces each chunk's first tokens. Only
the second half of a chunk is scored.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..engine.loading import Loader
from ..engine.tokenizer import Tokenizer
from ..model.model_file import ModelFile, open_whole_model
from ..model.trying import require_runnable
from ..native.context import BatchToken, Context
from ..native.model import Model
from ..native.observer import GraphCallback
from ..options.running import DeviceOptions
from ..report import GlmtoolError, InputError, Reporter

_SHARE_CACHED = 0.5  # for measuring the preference on a machine that holds all the experts


def why_unloadable(file: ModelFile) -> str | None:
    """Say why llama.cpp cannot load a file, if so. A worker process tries, as it may abort."""
    try:
        require_runnable(file)
    except GlmtoolError as error:
        return str(error)
    return None


def read_runnable(path: str | Path) -> ModelFile:
    """Open a GGUF, and refuse it if llama.cpp cannot load it."""
    require_runnable(file := open_whole_model(path))
    return file


@contextmanager
def open_tokenizer(file: ModelFile) -> Iterator[tuple[Model, Tokenizer]]:
    """Load only the vocabulary, so that a bad text is refused before the weights load."""
    with closing(Model(file.path, overlay=file.overlay, vocab_only=True)) as model:
        yield model, Tokenizer(model, file.vocab, {}, parse_special=False)


class Runner:
    """A loaded model that gives the logits for a sequence of tokens."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.vocab_size = context.model.vocab_size

    def logits(self, tokens: Sequence[int], first: int = 0) -> Iterator[np.ndarray]:
        """Yield the logits of each position from `first`. Each is valid until the next."""
        context = self._context
        context.memory.trim(0, 0)
        for start in range(0, len(tokens), context.batch_size):
            batch = range(start, min(start + context.batch_size, len(tokens)))
            context.decode([BatchToken(0, n, tokens[n], n >= first) for n in batch])
            yield from (context.logits_view(n - start) for n in batch if n >= first)

    def scored(self, chunk: np.ndarray, *, whole: bool = False) -> Iterator[tuple[np.ndarray, int]]:
        """Yield logits and the token that follows, for the half of the chunk that has context.

        llama.cpp skips part of the last layer for the first half, unless `whole`.
        """
        tokens = chunk.tolist()
        half = len(tokens) // 2
        first = 0 if whole else half
        prefers = self._context.model.hardware.prefer_cached_experts
        run = self._as_a_reply if prefers and self._context.model.expert_cache else self.logits
        for position, logits in enumerate(run(tokens, first), first):
            if half <= position < len(tokens) - 1:
                yield logits, tokens[position + 1]

    def _as_a_reply(self, tokens: Sequence[int], first: int) -> Iterator[np.ndarray]:
        """A token at a time from `first`, since each changes which experts are in memory."""
        yield from self.logits(tokens[:first], first)
        for n in range(first, len(tokens)):
            self._context.decode([BatchToken(0, n, tokens[n], True)], may_prefer=True)
            yield self._context.logits_view(0)


@contextmanager
def running(
    file: ModelFile,
    devices: DeviceOptions,
    size: int,
    reporter: Reporter,
    *,
    observer: GraphCallback | None = None,
    exact: bool = False,
    may_prefer: bool = False,
    calibrates: bool = False,
) -> Iterator[Runner]:
    """Load a model with a context of `size` tokens, for as long as the block lasts.

    --prefer-cached-experts counts only with `may_prefer`, so it never reaches a baseline.
    """
    prefers = may_prefer and devices.hardware.prefer_cached_experts
    devices = replace(devices, hardware=replace(devices.hardware, prefer_cached_experts=prefers))
    loader = Loader(file, devices, reporter, context=size, wants_all_logits=True)
    with (
        closing(loader.model(share_cached=_SHARE_CACHED if prefers else None)) as model,
        closing(
            loader.context(model, observer=observer, exact=exact, calibrates=calibrates)
        ) as context,
    ):
        yield Runner(context)


def require_finite(logits: np.ndarray) -> None:
    """Refuse a model whose logits are not finite."""
    if not np.isfinite(logits).all():
        raise InputError("The model's logits are not finite.", "Run `glmtool check --deep` on it.")
