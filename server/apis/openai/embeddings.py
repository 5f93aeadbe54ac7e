"""/v1/embeddings"""

import base64
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, StrictInt, field_validator

from ..dialect import EmbeddingRequest, Json
from .completions import as_several


class _EmbeddingFields(BaseModel):
    """The body of /v1/embeddings. Each vector has length 1.

    The context is the model's own, up to 8,192 tokens unless `-c` asks for more.
    """

    input: list[str | list[StrictInt]]
    """A text, token ids, or a list of either. No prefix such as `query: ` is added."""
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(None, ge=1)
    """Keep a vector's first numbers. That suits only a model that was trained for it."""
    truncate: bool | None = None
    """Cut an input that is too long, as Ollama does. Otherwise it gets a 400."""

    _as_several = field_validator("input", mode="before")(as_several)


def read_embeddings(body: Any, model: str) -> EmbeddingRequest:
    """Read a body of OpenAI's API."""
    fields = _EmbeddingFields.model_validate(body)

    def written(vector: np.ndarray) -> str | list[float]:
        if fields.encoding_format == "base64":
            return base64.b64encode(vector.astype("<f4").tobytes()).decode()
        return vector.tolist()

    def answer(vectors: np.ndarray, tokens: int) -> Json:
        data = [
            {"object": "embedding", "index": index, "embedding": written(vector)}
            for index, vector in enumerate(vectors)
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": model, "usage": usage}

    return EmbeddingRequest(fields.input, answer, fields.dimensions, bool(fields.truncate))
