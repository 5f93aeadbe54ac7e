"""What an API must supply: a request becomes a turn, and the turn's events become its answer."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from ...chat import Reply
from ...chat.events import Event
from ...chat.planner import Planner
from ...chat.request import Request
from ...chat.turn import Turn
from ...engine.embedding import Embedder
from ...engine.scores import Score
from ..errors import ApiError
from .fields import CommonFields

Json = dict[str, Any]


class Served(NamedTuple):
    """The model that is served: its name, its planner and its default settings."""

    name: str
    planner: Planner
    defaults: Request
    """The values of the settings that a request leaves out."""

    @property
    def sees(self) -> bool:
        return self.planner.setup.see is not None


class Exchange(ABC):
    """A request that has been read and planned. It formats the response in its API's shape."""

    turns: Sequence[Turn]
    fields: CommonFields
    media_type = "text/event-stream; charset=utf-8"
    """That of a stream."""
    left_out: Sequence[str] = ()
    """The types of the tools that only the API's own host can provide."""

    @property
    def streams(self) -> bool:
        return bool(self.fields.stream)

    @property
    def replies(self) -> list[Reply]:
        return [turn.reply for turn in self.turns if turn.reply]

    @abstractmethod
    def document(self) -> Json:
        """Return the whole response, for a request that is not streamed."""

    def opening(self) -> Iterable[str]:
        """Return the stream's first frames."""
        return ()

    @abstractmethod
    def frames(self, event: Event | Score, choice: int) -> Iterable[str]:
        """Return the frames for one event. `choice` is the index of the event's turn."""

    def closing(self) -> Iterable[str]:
        """Return the frames that follow the last reply."""
        return ()

    @abstractmethod
    def keep_alive(self) -> str:
        """Return the frame that keeps a silent stream open."""

    @abstractmethod
    def error_frame(self, error: ApiError) -> str: ...


class Dialect(NamedTuple):
    """How one API reads a request and words an error."""

    read: Callable[[Any, Served], Exchange | Json]
    """Returns an Exchange, or the response itself if the model need not run."""
    error_document: Callable[[ApiError], Json]
    read_for_embedder: Callable[[Any, Embedder], Json] | None = None
    """Answers for a model for embeddings. Without it, such a model is refused."""


class EmbeddingRequest(NamedTuple):
    """What a request for embeddings asks for, in any API."""

    inputs: Sequence[str | list[int]]
    answer: Callable[[np.ndarray, int], Json]
    """Writes the response, from the vectors and the number of tokens."""
    dimensions: int | None = None
    truncates: bool = False
    normalises: bool = True


def loops_field(turn: Turn) -> Json:
    """Return the field that says what was done about a reply's loops, if it had any."""
    return {"loops": [asdict(loop) for loop in turn.loops]} if turn.loops else {}


def frame(document: Json) -> str:
    """Write a document as one server-sent event."""
    return f"data: {json.dumps(document, separators=(',', ':'))}\n\n"


def named_frame(kind: str, **fields: Any) -> str:
    """Write a server-sent event whose name is also its document's type."""
    return f"event: {kind}\n{frame({'type': kind, **fields})}"
