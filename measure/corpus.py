"""The tokens that a model is run on: a text, or conversations as its template writes them."""

from collections.abc import Sequence
from typing import Any

from ..model.model_file import ModelFile
from ..options.measure import CHUNK_TOKENS, CorpusOptions, TextOptions
from ..report import InputError, located
from .datasets import DatasetConversation, read_dataset
from .encoding import Chunks, CorpusEncoder, open_encoder
from .encoding import interleaved as interleaved
from .sample_text import TEXT

LONGEST_PREFIX = 2
"""A chunk's tokens from here on are its text's, whichever program cut it."""
_LEAST_CHUNKS = 2  # llama.cpp's programs ask the same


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
    with open_encoder(file, parse_special=options.parse_special) as encoder:
        tokens, skipped = [], options.from_chunk * options.chunk_size
        for where, messages, tools in dialogues:
            if not options.chunks or len(tokens) < skipped + options.chunks * options.chunk_size:
                with located(where):
                    tokens += encoder.conversation(messages, tools)
        tokens += encoder.text(text) if text else []
        origin = " with ".join(str(path) for path, _ in named if path) or "The built-in text"
        return _cut_into_chunks(tokens[skipped:], options, encoder, origin)


def conversation_chunks(
    file: ModelFile, conversations: Sequence[list[dict[str, Any]]], most: int
) -> Chunks:
    """Return conversations as the model's template writes them. Without one, there are none."""
    with open_encoder(file) as encoder:
        accepted = encoder.accepted(DatasetConversation("", each, []) for each in conversations)
        return encoder.chunks([token for each in accepted for token in each], CHUNK_TOKENS, most)


def _cut_into_chunks(
    tokens: Sequence[int], options: TextOptions, encoder: CorpusEncoder, origin: str
) -> Chunks:
    size, most = options.chunk_size, options.chunks
    needed = size * min(most or _LEAST_CHUNKS, _LEAST_CHUNKS)
    if len(tokens) < needed:
        raise InputError(
            f"{origin} is too short: it has {len(tokens):,} tokens, and chunks of {size:,} need "
            f"at least {needed:,}.",
            "Give more text, or a smaller -c.",
        )
    return encoder.chunks(tokens, size, most)
