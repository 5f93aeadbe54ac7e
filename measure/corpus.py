"""The chunks that a model is run on: of the files that a user names, or of a built-in text."""

from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from ..model.model_file import ModelFile
from ..options.measure import CHUNK_TOKENS, ChunkOptions, CorpusOptions, TextOptions
from ..report import InputError, OptionError, Quiet, Reporter, counted, located
from .builtin_text import calibration_chunks
from .dataset_names import dataset_paths, is_on_the_hub
from .datasets import Dataset, DatasetConversation, read_dataset
from .encoding import Chunks, CorpusEncoder, open_encoder
from .sample_text import TEXT
from .text_coverage import default_chunks

LONGEST_PREFIX = 2
"""A chunk's tokens from here on are its text's, whichever program cut it."""
_LEAST_CHUNKS = 2  # llama.cpp's programs ask the same
_LONGEST_TOKEN = 64  # characters; no text has longer ones on average


def text_chunks(file: ModelFile, options: TextOptions) -> Chunks:
    """Return the chunks that quality is measured on. With no file named, a short text is used."""
    path = options.text
    dataset = read_dataset(path, may_be_prose=True) if path else Dataset([], TEXT)
    with open_encoder(file) as encoder:
        tokens = _tokens(dataset, encoder, (options.chunks or 0) * options.chunk_size)
        _require_enough(len(tokens), options, str(path or "The built-in text"))
        return encoder.chunks(tokens, options.chunk_size, options.chunks)


def corpus_chunks(
    file: ModelFile, options: CorpusOptions, reporter: Reporter | None = None
) -> Chunks:
    """Return the chunks to calibrate on: those of `messages`, and then of each `text` in turn.

    With no file named, they are of the built-in calibration text.
    """
    size, skipped, most = options.chunk_size, options.from_chunk, options.chunks
    if takes_default_amount(options):
        most = default_chunks(file.header.metadata, size)
    if not (options.text or options.messages):
        chunks = calibration_chunks(file, skipped + (most or 0), size)[skipped:]
        _require_enough(chunks.size, options, "The built-in text")
        return chunks
    chats = [read_dataset(options.messages, may_be_prose=False)] if options.messages else []
    paths = dataset_paths(options.text, reporter or Quiet())
    texts = [read_dataset(path, may_be_prose=True) for path in paths]
    wanted = (skipped + most) * size if most else 0
    with open_encoder(file, parse_special=options.parse_special) as encoder:
        tokens = [token for each in chats for token in _tokens(each, encoder, wanted)]
        streams = [_tokens(each, encoder, wanted) for each in texts]
        if empty := [path for path, each in zip(paths, streams, strict=True) if not each]:
            raise InputError(f"{empty[0]} is empty.", "Give a file with text in it.")
        mixed, starts = _mixed(streams, size)
        tokens = (tokens + mixed)[skipped * size :]
        named = filter(None, [options.messages, *options.text])
        _require_enough(len(tokens), options, " with ".join(map(str, named)))
        chunks = encoder.chunks(tokens, size, most)
    for path, stream, start in () if chats else zip(paths, streams, starts, strict=True):
        if len(stream) < size and start >= skipped * size + chunks.size:
            raise InputError(
                f"{path} would not be used. It has {counted(len(stream), 'token')}, which is less "
                f"than a chunk of {size:,}, so it comes after the last whole one.",
                "Join it to the start of another file.",
            )
    return chunks


def require_every_file(
    options: CorpusOptions, flag: str, held_out: Callable[[int], int] = lambda _: 0
) -> None:
    """Refuse a limit on chunks that ends before each file has had its turn.

    `held_out` says how many of a number of chunks are set aside, and so calibrate nothing.
    """
    paths = dataset_paths(options.text, Quiet())
    needed = next(n for n in count(len(paths)) if n - held_out(n) >= len(paths))
    if options.chunks and options.chunks < needed:
        unused = paths[options.chunks % len(paths)]
        raise OptionError(
            f"With {flag} {options.chunks}, nothing would be calibrated on {unused}, since the "
            "files take turns" + (" and some chunks are held out." if held_out(needed) else "."),
            f"Give {flag} {needed} or more, or fewer files.",
        )


def corpus_paths(options: CorpusOptions, reporter: Reporter) -> list[Path]:
    """Return the files that a corpus is read from. The built-in text has none."""
    return [*dataset_paths(options.text, reporter), *filter(None, [options.messages])]


def takes_default_amount(options: CorpusOptions) -> bool:
    """True if the model decides how many chunks are run. Only files from here are run whole."""
    is_builtin = not (options.text or options.messages)
    return not options.chunks and (is_builtin or any(map(is_on_the_hub, options.text)))


def conversation_chunks(
    file: ModelFile, conversations: Sequence[list[dict[str, Any]]], most: int
) -> Chunks:
    """Return conversations as the model's template writes them. Without one, there are none."""
    with open_encoder(file) as encoder:
        accepted = encoder.accepted(DatasetConversation("", each, []) for each in conversations)
        return encoder.chunks([token for each in accepted for token in each], CHUNK_TOKENS, most)


def _tokens(dataset: Dataset, encoder: CorpusEncoder, wanted: int) -> list[int]:
    """Tokenise conversations and then text: at least `wanted` tokens of them, or with 0 all."""
    tokens: list[int] = []
    for where, messages, tools in dataset.dialogues:
        if 0 < wanted <= len(tokens):
            return tokens
        with located(where):
            tokens += encoder.conversation(messages, tools)
    text = dataset.text[: wanted * _LONGEST_TOKEN or None]
    return tokens + encoder.text(text) if text.strip() else tokens


def _mixed(streams: Sequence[list[int]], size: int) -> tuple[list[int], list[int]]:
    """Take a chunk's worth from each stream in turn. Their ends follow, so that none is lost.

    Returns the tokens, and the place of each stream's first among them.
    """
    cuts = range(0, max(map(len, streams), default=0), size)
    pieces = [(n, stream[cut : cut + size]) for cut in cuts for n, stream in enumerate(streams)]
    tokens: list[int] = []
    starts: dict[int, int] = {}
    for number, piece in sorted(pieces, key=lambda pair: len(pair[1]) < size):
        starts.setdefault(number, len(tokens))
        tokens += piece
    return tokens, [start for _, start in sorted(starts.items())]


def _require_enough(tokens: int, options: ChunkOptions, origin: str) -> None:
    size = options.chunk_size
    if tokens < (needed := size * min(options.chunks or _LEAST_CHUNKS, _LEAST_CHUNKS)):
        raise InputError(
            f"{origin} is too short: it has {tokens:,} tokens, and chunks of {size:,} need "
            f"at least {needed:,}.",
            "Give more text, or a smaller -c.",
        )
