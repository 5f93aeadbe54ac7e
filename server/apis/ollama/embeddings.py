"""/api/embed, and the older /api/embeddings."""

import time
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from ..dialect import EmbeddingRequest, Json
from .wire import nanoseconds


class _EmbedFields(BaseModel):
    """The body of /api/embed, and of the older /api/embeddings, which has `prompt`."""

    model: str | None = None
    input: str | list[str] | None = None
    prompt: str | None = None
    truncate: bool | None = None
    """Unlike Ollama, the server cuts a long input only if this is true."""
    dimensions: int | None = Field(None, ge=0)


def read_embed(body: Any, model: str) -> EmbeddingRequest:
    """Read a body of /api/embed. Unlike Ollama, it cuts an input only if that is asked for."""
    fields, begun = _EmbedFields.model_validate(body), time.monotonic()

    def answer(vectors: np.ndarray, tokens: int) -> Json:
        return {
            "model": fields.model or model,
            "embeddings": vectors.tolist(),
            "total_duration": nanoseconds(time.monotonic() - begun),
            "load_duration": 0,
            "prompt_eval_count": tokens,
        }

    inputs = _as_list(fields.input)
    return EmbeddingRequest(inputs, answer, fields.dimensions or None, bool(fields.truncate))


def read_embedding(body: Any, model: str) -> EmbeddingRequest:
    """Read a body of /api/embeddings, whose one vector is not normalised."""
    return EmbeddingRequest(
        _as_list(_EmbedFields.model_validate(body).prompt),
        lambda vectors, _: {"embedding": vectors.ravel().tolist()},
        normalises=False,
    )


def _as_list(given: str | list[str] | None) -> list[str]:
    """No input at all only loads the model."""
    return [given] if given and isinstance(given, str) else list(given or ())
