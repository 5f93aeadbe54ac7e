"""How a reply is marked up, as data. The parser, the budget and the grammar all read it.

Markup is a sequence of pieces. A piece in angle brackets that is a token of the vocabulary is
matched by its id only. Any other is matched in the text. White space is optional when it is read.
"""

from dataclasses import dataclass
from functools import cached_property

Pieces = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Thought:
    """The markers around a model's reasoning."""

    open: str = "<think>"
    label: str = ""
    """A word that follows `open`."""
    close: str = "</think>"
    """The marker at which the parser ends a thought."""
    closing: Pieces
    """`close` with the spacing that the model writes around it. A budget forces these pieces."""


@dataclass(frozen=True)
class BareJson:
    """The arguments are a JSON object."""


@dataclass(frozen=True)
class NamedJson:
    """The whole call is one JSON object: {"name": …, "arguments": {…}}."""


@dataclass(frozen=True, kw_only=True)
class Tags:
    """Each argument stands between tags. Strings are raw, so only the schema gives their type."""

    key_open: str
    key_close: Pieces
    """The markup between a key and its value."""
    value_close: str
    padding: str = ""
    """Text on both sides of a value that is not part of it."""
    gap: Pieces = ()
    """The markup after each argument."""


@dataclass(frozen=True, kw_only=True)
class Literals:
    """Keys and values in brackets, as in a programming language."""

    brackets: str = "()"
    assign: str = "="
    comma: str = ", "
    quote: str | None = None
    """A marker around raw strings. Without one, strings are Python's."""


@dataclass(frozen=True, kw_only=True)
class Calls:
    """The markup of a tool call."""

    opening: Pieces = ()
    """The markup before the name. If empty, a call is a message whose first line names a tool."""
    middle: Pieces = ()
    arguments: BareJson | NamedJson | Tags | Literals
    closing: Pieces = ()
    share_markers: bool = False
    """Several calls stand on lines of their own between one opening and one closing."""


@dataclass(frozen=True, kw_only=True)
class Channels:
    """A reply is messages, and each one's header says whether it is a thought, text or a call."""

    start: str = "<|start|>"
    role: str = "assistant"
    channel: str = "<|channel|>"
    constrain: str = "<|constrain|>"
    message: str = "<|message|>"
    end: str = "<|end|>"
    recipient: str = "to="
    namespace: str = "functions."
    thought: str = "analysis"
    aside: str = "commentary"
    answer: str = "final"

    @property
    def next_message(self) -> Pieces:
        return (self.end, self.start, self.role)

    def header(self, channel: str) -> Pieces:
        return (self.channel, channel, self.message)


@dataclass(frozen=True, kw_only=True)
class Format:
    """How one family of models marks up thoughts, answers and calls."""

    name: str
    thought: Thought | None = None
    calls: Calls | None = None
    channels: Channels | None = None
    separator: str | None = None
    """The marker that begins another message of the same turn."""
    answer_open: str | None = None
    decorations: Pieces = ()
    """Like `answer_open`, these tokens are left out of the answer."""
    result_role: str = "tool"
    """The role of a tool's result, for a template that does not know OpenAI's fields."""
    tool_prompt: str | None = None
    """Text before the tools in a system message, for a template that has no place for tools."""

    @property
    def hidden(self) -> Pieces:
        return (*filter(None, [self.answer_open]), *self.decorations)

    @cached_property
    def markers(self) -> frozenset[str]:
        """The pieces that a vocabulary may have as tokens."""
        return frozenset(piece for piece in _strings_in(self) if looks_like_marker(piece))

    @property
    def call_markup(self) -> list[str]:
        """Every piece of a call that is not its name, a key or a value."""
        return [piece for piece in _strings_in(self.calls) if piece.strip()]


def looks_like_marker(text: str) -> bool:
    return text.startswith("<") and text.endswith(">")


def _strings_in(value: object) -> list[str]:
    if isinstance(value, str):
        return [value]
    parts = value if isinstance(value, tuple) else getattr(value, "__dict__", {}).values()
    return [text for part in parts for text in _strings_in(part)]
