"""What an API must supply: a request becomes a turn, and the turn's events become its answer."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ...chat import Reply
from ...chat.events import Event
from ...chat.planner import Planner
from ...chat.request import Request
from ...chat.turn import Turn
from ..errors import ApiError

Json = dict[str, Any]


class Served(NamedTuple):
    name: str
    planner: Planner
    defaults: Request
    """For what a request leaves out."""


class Exchange(ABC):
    """One request, read and planned."""

    turn: Turn
    streams: bool
    left_out: Sequence[str] = ()
    """The types of the tools that only the API's own host can provide."""

    @abstractmethod
    def document(self, reply: Reply) -> Json:
        """The whole answer, when it is not streamed."""

    @abstractmethod
    def opening(self) -> Iterable[str]:
        """The stream's first frames."""

    @abstractmethod
    def frames(self, event: Event) -> Iterable[str]: ...

    @abstractmethod
    def keep_alive(self) -> str:
        """For a stream that has been silent."""

    @abstractmethod
    def error_frame(self, error: ApiError) -> str: ...


class Dialect(NamedTuple):
    read: Callable[[Any, Served], Exchange | Json]
    """It gives the answer itself if the model need not run."""
    error_document: Callable[[ApiError], Json]


def frame(document: Json) -> str:
    return f"data: {json.dumps(document, separators=(',', ':'))}\n\n"


def named_frame(kind: str, **fields: Any) -> str:
    return f"event: {kind}\n{frame({'type': kind, **fields})}"
