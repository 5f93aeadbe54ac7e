"""llama-server's routes for looking at tokens and prompts. None of them runs the model."""

from typing import Any

from pydantic import BaseModel, StrictInt

from ...engine.embedding import Embedder
from ...engine.tokenizer import Tokenizer
from .dialect import Json, Served
from .openai.chat import ChatCompletionFields


class _TokenizeFields(BaseModel):
    """The body of /tokenize."""

    content: str
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class _DetokenizeFields(BaseModel):
    """The body of /detokenize."""

    tokens: list[StrictInt]


def tokenize(body: Any, served: Served) -> Json:
    """Return the token ids of a text."""
    fields, tokenizer = _TokenizeFields.model_validate(body), served.planner.tokenizer
    ids = tokenizer.text_prefix if fields.add_special else []
    ids = [*ids, *served.planner.text_ids(fields.content, parse_special=fields.parse_special)]
    return _tokens_document(ids, fields, tokenizer)


def tokenize_input(body: Any, embedder: Embedder) -> Json:
    """Do as `tokenize` does, for a model for embeddings."""
    fields = _TokenizeFields.model_validate(body)
    ids = embedder.text_ids(fields.content, parse_special=fields.parse_special)
    ids = embedder.framed(ids) if fields.add_special else ids
    return _tokens_document(ids, fields, embedder.tokenizer)


def _tokens_document(ids: list[int], fields: _TokenizeFields, tokenizer: Tokenizer) -> Json:
    if fields.with_pieces:
        return {"tokens": [{"id": id, "piece": _text_or_bytes(tokenizer.piece(id))} for id in ids]}
    return {"tokens": ids}


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)


def detokenize(body: Any, served: Served) -> Json:
    """Return the text of some token ids."""
    return _text_document(body, served.planner.tokenizer)


def detokenize_input(body: Any, embedder: Embedder) -> Json:
    """Do as `detokenize` does, for a model for embeddings."""
    return _text_document(body, embedder.tokenizer)


def _text_document(body: Any, tokenizer: Tokenizer) -> Json:
    ids = _DetokenizeFields.model_validate(body).tokens
    tokenizer.require_known(ids)
    return {"content": tokenizer.spell(ids)}


def apply_template(body: Any, served: Served) -> Json:
    """Return the prompt that a chat completion would have."""
    fields, planner = ChatCompletionFields.model_validate(body), served.planner
    ids = planner.prompt_ids(fields.messages, fields.request(served.defaults))
    return {"prompt": planner.tokenizer.spell(ids)}
