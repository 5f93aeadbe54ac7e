"""What the parser finds in a reply."""

from dataclasses import dataclass

from ...report import excerpt, some_of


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


@dataclass(frozen=True)
class Recovery:
    """A call that was read although the model slipped. It is for the log, and is no event."""

    name: str
    slips: tuple[str, ...]
    """The faults in its markup."""
    retyped: tuple[str, ...]
    """The keys whose values were given the type that the schema expects."""

    def __str__(self) -> str:
        causes = [*self.slips, *(f"{excerpt(key)} had the wrong type" for key in self.retyped)]
        return f"Recovered a call to {self.name}: {some_of(list(dict.fromkeys(causes)))}."


Delta = Content | Reasoning | CallStart | CallArguments | ToolCall | CallAbandoned
