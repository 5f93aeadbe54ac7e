"""What the parser finds in a reply."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Content:
    """More of the answer, in whole characters."""

    text: str


@dataclass(frozen=True)
class Reasoning:
    """More of the thought."""

    text: str


@dataclass(frozen=True)
class CallStart:
    """A call begins. CallArguments follow, and then its ToolCall or a CallAbandoned."""

    index: int
    id: str
    name: str


@dataclass(frozen=True)
class CallArguments:
    """More of a call's arguments. They are not valid JSON until the call is known to be whole."""

    index: int
    text: str


@dataclass(frozen=True)
class ToolCall:
    """A whole call. Its arguments are the text of a JSON object."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class CallAbandoned:
    """A long call was mangled or cut off after it had begun. Its text follows as Content."""

    index: int


Delta = Content | Reasoning | CallStart | CallArguments | ToolCall | CallAbandoned
