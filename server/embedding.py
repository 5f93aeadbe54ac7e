"""Answer a request for embeddings, a batch at a time, so that requests take turns."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from starlette.responses import Response

from ..engine.embedding import Embedder
from ..report import GlmtoolError, counted
from .apis.dialect import EmbeddingRequest, Json
from .errors import ApiError, client_left, failure, unusable
from .loaded import LoadedEmbedder
from .responding import Endpoint, ModelCall, json_response
from .service import Service

MAX_INPUTS = 2048  # OpenAI's limit


class EmbeddingEndpoint(Endpoint):
    """Make embeddings.

    `read` takes a body in one API's shape, and its model's name.
    """

    embeds = True

    def __init__(
        self,
        service: Service,
        read: Callable[[Json, str], EmbeddingRequest],
        error_document: Callable[[ApiError], Json],
    ) -> None:
        """`read` takes a body, and its model's name."""
        super().__init__(service, error_document)
        self._read = read

    async def respond(self, call: ModelCall) -> None:
        service, model = self.service, call.model
        asked = await call.lane.run(partial(self._read, call.document, model.name))
        if len(asked.inputs) > MAX_INPUTS:
            raise unusable("input", f"the limit is {MAX_INPUTS:,} inputs in one request")
        async with service.using(model, call.keep_alive, embeds=self.embeds) as loaded:
            assert isinstance(loaded, LoadedEmbedder)
            inputs = await call.lane.run(
                partial(_encoded, asked, loaded.embedder), loaded.tokenizing
            )
            begun = time.monotonic()
            vectors = await self._embed(inputs, call, loaded)
        tokens, seconds = sum(map(len, inputs)), time.monotonic() - begun
        service.activity.record_embeddings(model.name, call.path, tokens, seconds)
        self.log(model, f"{call.path} 200: {counted(len(inputs), 'input')}, {tokens:,} tokens")
        lane = call.lane._replace(is_quick=len(inputs) == 1)  # the answer outgrows the body
        await call.answer(await lane.run(partial(_response, asked, vectors, tokens)))

    async def _embed(
        self, inputs: list[list[int]], call: ModelCall, loaded: LoadedEmbedder
    ) -> np.ndarray:
        embedder, rows = loaded.embedder, [np.empty((0, loaded.embedder.dimensions), np.float32)]
        loaded.requests += 1
        try:
            async with self.service.admission.while_open():
                for batch in embedder.batches(inputs):
                    if len(rows) > 1 and await call.request.is_disconnected():
                        raise client_left()
                    rows.append(await loaded.worker.embed(batch))
        except GlmtoolError as error:
            raise failure(error) from None
        finally:
            loaded.requests -= 1
        return np.concatenate(rows)


def _encoded(asked: EmbeddingRequest, embedder: Embedder) -> list[list[int]]:
    if (asked.dimensions or 0) > embedder.dimensions:
        raise unusable("dimensions", f"this model's vectors have only {embedder.dimensions:,}")
    inputs = []
    for index, given in enumerate(asked.inputs):
        ids = embedder.encode(given, truncates=asked.truncates) if isinstance(given, str) else given
        if not ids:
            raise unusable(f"input[{index}]", "it is empty")
        if len(ids) > embedder.size:
            message = (
                f"input[{index}] has at least {len(ids):,} tokens, and the model's context length "
                f'is {embedder.size:,}. Split it, or send "truncate": true.'
            )
            raise ApiError(400, message, code="context_length_exceeded", field="input")
        embedder.tokenizer.require_known(ids)
        inputs.append(ids)
    return inputs


def _response(asked: EmbeddingRequest, vectors: np.ndarray, tokens: int) -> Response:
    vectors = vectors[:, : asked.dimensions]
    if asked.normalises:
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        vectors = vectors / np.where(lengths, lengths, 1)
    return json_response(asked.answer(vectors, tokens))
