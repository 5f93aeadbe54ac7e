"""Turn text and conversations into a model's tokens, and cut those into chunks."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from ..engine.tokenizer import Tokenizer
from ..eog.review import explain_stops
from ..markup.derive import choose_format
from ..markup.history.prompt import Renderer
from ..model.model_file import ModelFile
from ..native.model import Model
from ..options.thinking import KEEP_THOUGHTS
from ..report import GlmtoolError, Quiet, UnsupportedError
from .datasets import DatasetConversation
from .runner import open_tokenizer

Chunks = np.ndarray
"""Token ids, a row for each chunk."""
# Some templates write today's date, and a text must give the same tokens tomorrow.
_ARGUMENTS = {**KEEP_THOUGHTS, "strftime_now": "2025-06-02T09:00"}


class CorpusEncoder:
    """Gives the tokens of a text, or of a conversation as the model's template writes it."""

    def __init__(self, file: ModelFile, model: Model, *, parse_special: bool) -> None:
        self._file, self._model, self._parse_special = file, model, parse_special

    @property
    def prefix(self) -> list[int]:
        """The tokens that every chunk begins with: GLM's `[gMASK]<sop>`, or BOS, or none.

        A BOS that the vocabulary adds comes first, since llama-perplexity would put it there.
        """
        bos, glm = self._model.added_bos, self._file.vocab.glm_prefix
        return glm if bos is None or [bos] == glm[:1] else [bos]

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
            messages, tools, _ARGUMENTS, keep_thoughts=True, open_reply=not is_finished
        )
        return list(tokenizer.encode_prompt(parts, sys.maxsize))

    def accepted(self, conversations: Iterable[DatasetConversation]) -> Iterator[list[int]]:
        """Tokenise the conversations that the template accepts. Without one, there are none."""
        for _, messages, tools in conversations:
            with suppress(GlmtoolError):
                yield self.conversation(messages, tools)

    def chunks(self, tokens: Sequence[int], size: int, most: int | None) -> Chunks:
        """Cut tokens into chunks, and drop what is left over.

        The prefix replaces a chunk's first tokens, so the cuts are where llama-perplexity's are.
        """
        count = min(len(tokens) // size, len(tokens) if most is None else most)
        chunks = np.array(tokens[: count * size], np.int32).reshape(count, size)
        chunks[:, : len(self.prefix)] = self.prefix
        return chunks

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


@contextmanager
def open_encoder(file: ModelFile, *, parse_special: bool = False) -> Iterator[CorpusEncoder]:
    """Load only a model's vocabulary, for as long as the block lasts."""
    with open_tokenizer(file) as (model, _):
        yield CorpusEncoder(file, model, parse_special=parse_special)


def interleaved(parts: Iterable[Chunks]) -> Chunks:
    """Take a chunk from each part in turn, so that the first few are a sample of all the parts."""
    parts = list(parts)
    rounds = np.concatenate([np.arange(len(part)) for part in parts])
    return np.concatenate(parts)[np.argsort(rounds, kind="stable")]
