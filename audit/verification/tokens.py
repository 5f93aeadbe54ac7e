"""Compare llama.cpp's token ids with those of the checkpoint's own tokenizer library."""

import base64
import json
from collections.abc import Callable

from ...measure.runner import open_tokenizer
from ...measure.sample_text import TEXT
from ...model.model_file import ModelFile
from ...report import GlmtoolError, InputError, excerpt
from ...storage.source import Source
from ...vocab import has_tokenizer, is_sentencepiece
from ...vocab.pretokenizer import GLM_PATTERN
from ..values import first_difference
from .outcome import StepResult, judged, skipped

NAME = "token ids"
Encoder = Callable[[str], list[int]]


def compare_token_ids(model: ModelFile, source: Source) -> StepResult:
    """Judge whether llama.cpp splits a multilingual text as the source's tokenizer does."""
    is_spm = model.vocab.model == "llama"
    if not has_tokenizer(source):
        return skipped(NAME, f"{source.location} has no tokenizer.")
    library, encode = _source_tokenizer(source, is_spm)
    with open_tokenizer(model) as (_, tokenizer):
        for paragraph in (*TEXT.split("\n\n"), TEXT):
            ours, theirs = tokenizer.encode(paragraph), encode(paragraph)
            if ours != theirs:
                at = first_difference(ours, theirs)
                ours, theirs = ours[at : at + 4], theirs[at : at + 4]
                near = excerpt(tokenizer.spell(ours))
                return judged(NAME, False, f"At {near} it gives {ours}, and {library} {theirs}.")
        total = len(tokenizer.encode(TEXT))
    return judged(NAME, True, f"All {total:,} of a multilingual text equal those of {library}.")


def _source_tokenizer(source: Source, is_spm: bool) -> tuple[str, Encoder]:
    has_json = source.has("tokenizer.json")
    try:
        if is_sentencepiece(source) and (is_spm or not has_json):
            import sentencepiece

            processor = sentencepiece.SentencePieceProcessor()
            processor.LoadFromSerializedProto(source.read_bytes("tokenizer.model"))
            return "sentencepiece", processor.EncodeAsIds
        if has_json:
            import tokenizers

            # A trainer may have saved its own padding and truncation in the file.
            document = source.read_json("tokenizer.json") | {"padding": None, "truncation": None}
            tokenizer = tokenizers.Tokenizer.from_str(json.dumps(document))
            return "tokenizers", lambda text: tokenizer.encode(text, add_special_tokens=False).ids
        import tiktoken

        lines = map(str.split, filter(str.strip, source.read_text("tokenizer.model").splitlines()))
        ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
        encoding = tiktoken.Encoding(
            "source", pat_str=GLM_PATTERN, mergeable_ranks=ranks, special_tokens={}
        )
        return "tiktoken", encoding.encode_ordinary
    except GlmtoolError:
        raise
    except Exception as error:  # tokenizers raises the base class
        raise InputError(f"The tokenizer of {source.location} cannot be read: {error}.") from None
