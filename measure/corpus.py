"""The tokens that a model is run on: a text, or conversations as its template writes them."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..engine.tokenizer import Tokenizer
from ..markup.formats import detect_format
from ..markup.messages import read_messages
from ..markup.prompt import Renderer
from ..markup.tools import read_tools
from ..modelfile.model_file import ModelFile
from ..native.model import Model
from ..options.measure import CorpusOptions, TextOptions
from ..options.thinking import KEEP_THOUGHTS
from ..report import InputError, UnsupportedError, located
from ..storage.json_text import parse_json_lines
from ..storage.text import read_text
from .runner import open_tokenizer
from .sample_text import TEXT

_LEAST_CHUNKS = 2  # llama.cpp's programs ask the same
Chunks = np.ndarray
"""Token ids, a row for each chunk."""


def text_chunks(file: ModelFile, options: TextOptions) -> Chunks:
    """The chunks that quality is measured on. With no text, a short built-in one is used."""
    text = TEXT if options.text is None else read_text(options.text)
    with open_tokenizer(file) as (model, tokenizer):
        bos = model.added_bos
        tokens = [*([] if bos is None else [bos]), *tokenizer.encode(text.removesuffix("\n"))]
    return _cut_into_chunks(tokens, options, bos, str(options.text or "The built-in text"))


def corpus_chunks(file: ModelFile, options: CorpusOptions) -> Chunks:
    """The chunks that an importance matrix is computed on. Conversations come before the text."""
    tokens = []
    with open_tokenizer(file) as (model, _):
        if options.messages:
            tokens += _conversation_tokens(file, model, options.messages, options)
        if options.text:
            tokens += _text_tokens(file, model, read_text(options.text), options.parse_special)
        origin = " with ".join(map(str, reversed(options.paths)))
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
    file: ModelFile, model: Model, path: Path, options: CorpusOptions
) -> list[int]:
    vocab, template, parse_special = file.vocab, file.template, options.parse_special
    conversations = {where: _conversation(where, row) for where, row in _rows(path).items()}
    if template is None:
        raise UnsupportedError(
            "The model has no chat template, so conversations cannot be rendered."
        )
    format = detect_format(template.source, vocab.added)
    renderer = Renderer(template, format, vocab.added, parse_special=parse_special)
    tokenizer, ids = Tokenizer(model, vocab, renderer.tokens, parse_special=parse_special), []
    for where, (messages, tools) in conversations.items():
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


def _conversation(where: str, row: Any) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The row's messages, and the declarations of its tools."""
    request = row if isinstance(row, dict) else {"messages": row}
    with located(where):
        if "messages" not in request:
            raise InputError('It must be a list of messages, or have one under "messages".')
        tools = [tool.declaration for tool in read_tools(request.get("tools") or [])]
        return read_messages(request["messages"]), tools


def _rows(path: Path) -> dict[str, Any]:
    """The file is JSON Lines, or one JSON document: a conversation, or a list of them."""
    rows = parse_json_lines(read_text(path), path)
    match rows.get(str(path)):
        case [[*_] | {"messages": _}, *_] as items:
            return {f"Item {number} of {path}": item for number, item in enumerate(items, 1)}
    return rows
