"""The tokens that a model is run on: a text, or conversations as its template writes them."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from ..engine.tokenizer import Tokenizer
from ..eog.review import explain_stops
from ..markup.derive import choose_format
from ..markup.history.prompt import Renderer
from ..model.model_file import ModelFile
from ..native.model import Model
from ..options.measure import CHUNK_TOKENS, CorpusOptions, TextOptions
from ..options.thinking import KEEP_THOUGHTS
from ..report import GlmtoolError, InputError, Quiet, UnsupportedError, located
from .datasets import read_dataset
from .runner import open_tokenizer
from .sample_text import TEXT

_LEAST_CHUNKS = 2  # llama.cpp's programs ask the same
Chunks = np.ndarray
"""Token ids, a row for each chunk."""


class CorpusEncoder:
    """Gives the tokens of a text, or of a conversation as the model's template writes it."""

    def __init__(self, file: ModelFile, model: Model, *, parse_special: bool) -> None:
        self._file, self._model, self._parse_special = file, model, parse_special

    def text(self, text: str) -> list[int]:
        """Tokenise a plain text."""
        vocab, bos = self._file.vocab, self._model.added_bos
        tokenizer = self._tokenizer(vocab.control if self._parse_special else {})
        ids = tokenizer.encode_prompt(tokenizer.raw_segments(text.removesuffix("\n")), sys.maxsize)
        return [*([] if bos is None else [bos]), *ids]

    def conversation(
        self, messages: list[dict[str, Any]], tools: list[dict[str, Any]]
    ) -> list[int]:
        """Tokenise a conversation, as the model's template writes it."""
        renderer, tokenizer = self._chat
        is_finished = messages[-1]["role"] == "assistant"
        # Every thought is kept, since the model wrote each with the ones of its turn in view.
        parts = renderer.render(
            messages, tools, KEEP_THOUGHTS, keep_thoughts=True, open_reply=not is_finished
        )
        return list(tokenizer.encode_prompt(parts, sys.maxsize))

    @cached_property
    def _chat(self) -> tuple[Renderer, Tokenizer]:
        if (template := self._file.template) is None:
            raise UnsupportedError(
                "The model has no chat template, so conversations cannot be rendered."
            )
        header, vocab, added = self._file.header, self._file.vocab, self._file.vocab.added
        stops = explain_stops(header, vocab, template, Quiet())
        format = choose_format(template, added, [stop.text for stop in stops]).format
        renderer = Renderer(template, format, added, parse_special=self._parse_special)
        return renderer, self._tokenizer(renderer.tokens)

    def _tokenizer(self, markup: Mapping[str, int]) -> Tokenizer:
        return Tokenizer(self._model, self._file.vocab, markup, parse_special=self._parse_special)


def text_chunks(file: ModelFile, options: TextOptions) -> Chunks:
    """Return the chunks that quality is measured on."""
    return corpus_chunks(file, CorpusOptions(**vars(options)))


def corpus_chunks(file: ModelFile, options: CorpusOptions) -> Chunks:
    """Tokenise a corpus, and cut it into chunks.

    Conversations come before text. With no file named, a short built-in text is used.
    """
    named = ((options.messages, False), (options.text, True))
    datasets = [read_dataset(path, may_be_prose=is_text) for path, is_text in named if path]
    dialogues = [dialogue for dataset in datasets for dialogue in dataset.dialogues]
    text = "".join(dataset.text for dataset in datasets) if datasets else TEXT
    with open_tokenizer(file) as (model, _):
        encoder, tokens = CorpusEncoder(file, model, parse_special=options.parse_special), []
        skipped = options.from_chunk * options.chunk_size
        for where, messages, tools in dialogues:
            if not options.chunks or len(tokens) < skipped + options.chunks * options.chunk_size:
                with located(where):
                    tokens += encoder.conversation(messages, tools)
        tokens += encoder.text(text) if text else []
        origin = " with ".join(str(path) for path, _ in named if path) or "The built-in text"
        return _cut_into_chunks(tokens[skipped:], options, model.added_bos, origin)


def conversation_chunks(
    file: ModelFile, conversations: Sequence[list[dict[str, Any]]], most: int
) -> Chunks:
    """Return conversations as the model's template writes them. Without one, there are none."""
    with open_tokenizer(file) as (model, _), suppress(GlmtoolError):
        encoder, bos = CorpusEncoder(file, model, parse_special=False), model.added_bos
        tokens = [token for each in conversations for token in encoder.conversation(each, [])]
        return _as_chunks(tokens, CHUNK_TOKENS, most, bos)
    return np.empty((0, CHUNK_TOKENS), np.int32)


def _cut_into_chunks(
    tokens: Sequence[int], options: TextOptions, bos: int | None, origin: str
) -> Chunks:
    size, most = options.chunk_size, options.chunks
    needed = size * min(most or _LEAST_CHUNKS, _LEAST_CHUNKS)
    if len(tokens) < needed:
        raise InputError(
            f"{origin} is too short: it has {len(tokens):,} tokens, and chunks of {size:,} need "
            f"at least {needed:,}.",
            "Give more text, or a smaller -c.",
        )
    return _as_chunks(tokens, size, most or len(tokens), bos)


def _as_chunks(tokens: Sequence[int], size: int, most: int, bos: int | None) -> Chunks:
    """What is left over is dropped, and BOS takes the place of each chunk's first token."""
    count = min(len(tokens) // size, most)
    chunks = np.array(tokens[: count * size], np.int32).reshape(count, size)
    if bos is not None:
        chunks[:, 0] = bos
    return chunks
