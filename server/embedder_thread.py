"""Run a model for embeddings on a thread of its own, with several requests in one batch."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..engine.embedding import Embedder


class _Part(NamedTuple):
    inputs: Sequence[list[int]]
    rows: Future[np.ndarray]


class EmbedderThread:
    """Takes batches in their order, and joins those that are small."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._waiting: deque[_Part] = deque()
        self._thread = ThreadPoolExecutor(1, "glmtool-embedder")

    async def embed(self, batch: Sequence[list[int]]) -> np.ndarray:
        """Return a row for each input of one of `Embedder.batches`."""
        self._waiting.append(part := _Part(batch, Future()))
        self._thread.submit(self._step)
        return await asyncio.wrap_future(part.rows)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _step(self) -> None:
        waiting, parts = self._waiting, []
        while waiting and (not parts or self._embedder.fits(_inputs([*parts, waiting[0]]))):
            if (part := waiting.popleft()).rows.set_running_or_notify_cancel():
                parts.append(part)
        if parts:
            self._run(parts)

    def _run(self, parts: Sequence[_Part]) -> None:
        try:
            rows = self._embedder.embed(_inputs(parts))
        except Exception as error:
            if len(parts) == 1:
                parts[0].rows.set_exception(error)
            for part in parts if parts[1:] else ():  # so that only the one at fault fails
                self._run([part])
            return
        for part in parts:
            part.rows.set_result(rows[: len(part.inputs)])
            rows = rows[len(part.inputs) :]


def _inputs(parts: Sequence[_Part]) -> list[list[int]]:
    return [ids for part in parts for ids in part.inputs]
