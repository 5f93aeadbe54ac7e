"""What an API must supply: a request becomes a turn, and the turn's events become its answer."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from ..chat import Reply
from ..chat.events import Event
from ..chat.planner import Planner
from ..chat.request import Request
from ..chat.turn import Turn
from .errors import ApiError

Json = dict[str, Any]


class Served(NamedTuple):
    name: str
    planner: Planner
    defaults: Request
    """For what a request leaves out."""


class Exchange(Protocol):
    """One request, read and planned."""

    turn: Turn
    streams: bool

    def document(self, reply: Reply) -> Json:
        """The whole answer, when it is not streamed."""
        ...

    def opening(self) -> Iterable[str]:
        """The stream's first frames."""
        ...

    def frames(self, event: Event) -> Iterable[str]: ...


class Dialect(NamedTuple):
    read: Callable[[Any, Served], Exchange]
    error_document: Callable[[ApiError], Json]
    error_frame: Callable[[ApiError], str]
