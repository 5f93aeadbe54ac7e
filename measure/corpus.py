"""The tokens that a model is run on: a text, or conversations as its template writes them."""

import sys
from collections.abc import Sequence

import numpy as np

from ..engine.tokenizer import Tokenizer
from ..markup.formats import detect_format
from ..markup.prompt import Renderer
from ..modelfile.model_file import ModelFile
from ..native.model import Model
from ..options.measure import CorpusOptions, TextOptions
from ..options.thinking import KEEP_THOUGHTS
from ..report import InputError, UnsupportedError, located
from .datasets import Dialogue, read_dataset
from .runner import open_tokenizer
from .sample_text import TEXT

_LEAST_CHUNKS = 2  # llama.cpp's programs ask the same
Chunks = np.ndarray
"""Token ids, a row for each chunk."""


def text_chunks(file: ModelFile, options: TextOptions) -> Chunks:
    """The chunks that quality is measured on."""
    return corpus_chunks(file, CorpusOptions(**vars(options)))


def corpus_chunks(file: ModelFile, options: CorpusOptions) -> Chunks:
    """Conversations come before text. With no file named, a short built-in text is used."""
    named = ((options.messages, False), (options.text, True))
    datasets = [read_dataset(path, may_be_prose=is_text) for path, is_text in named if path]
    dialogues = [dialogue for dataset in datasets for dialogue in dataset.dialogues]
    text = "".join(dataset.text for dataset in datasets) if datasets else TEXT
    with open_tokenizer(file) as (model, _):
        tokens = _conversation_tokens(file, model, dialogues, options) if dialogues else []
        tokens += _text_tokens(file, model, text, options.parse_special) if text else []
        origin = " with ".join(str(path) for path, _ in named if path) or "The built-in text"
        return _cut_into_chunks(tokens, options, model.added_bos, origin)


def _cut_into_chunks(
    tokens: Sequence[int], options: TextOptions, bos: int | None, origin: str
) -> Chunks:
    """What is left over is dropped, and BOS takes the place of each chunk's first token."""
    size, most = options.chunk_size, options.chunks
    needed = size * min(most or _LEAST_CHUNKS, _LEAST_CHUNKS)
    if len(tokens) < needed:
        raise InputError(
            f"{origin} is too short: it has {len(tokens):,} tokens, and chunks of {size:,} need "
            f"at least {needed:,}.",
            "Give more text, or a smaller -c.",
        )
    count = min(len(tokens) // size, most or len(tokens))
    chunks = np.array(tokens[: count * size], np.int32).reshape(count, size)
    if bos is not None:
        chunks[:, 0] = bos
    return chunks


def _text_tokens(file: ModelFile, model: Model, text: str, parse_special: bool) -> list[int]:
    vocab = file.vocab
    markup = vocab.control if parse_special else {}
    tokenizer = Tokenizer(model, vocab, markup, parse_special=parse_special)
    ids = tokenizer.encode_prompt(tokenizer.raw_segments(text.removesuffix("\n")), sys.maxsize)
    return [*([] if model.added_bos is None else [model.added_bos]), *ids]


def _conversation_tokens(
    file: ModelFile, model: Model, dialogues: list[Dialogue], options: CorpusOptions
) -> list[int]:
    vocab, template, parse_special = file.vocab, file.template, options.parse_special
    if template is None:
        raise UnsupportedError(
            "The model has no chat template, so conversations cannot be rendered."
        )
    format = detect_format(template.source, vocab.added)
    renderer = Renderer(template, format, vocab.added, parse_special=parse_special)
    tokenizer, ids = Tokenizer(model, vocab, renderer.tokens, parse_special=parse_special), []
    for where, messages, tools in dialogues:
        is_finished = messages[-1]["role"] == "assistant"
        # Every thought is kept, since the model wrote each with the ones of its turn in view.
        with located(where):
            parts = renderer.render(
                messages, tools, KEEP_THOUGHTS, keep_thoughts=True, open_reply=not is_finished
            )
        ids += tokenizer.encode_prompt(parts, sys.maxsize)
        if options.chunks and len(ids) >= options.chunks * options.chunk_size:
            break
    return ids
