"""How a reply is marked up, as data. The parser, the budget and the grammar all read it.

Markup is a sequence of pieces. A marker in a piece that is a token of the vocabulary is matched by
its id only. The rest is matched in the text. White space is optional when it is read.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property, lru_cache

Pieces = tuple[str, ...]

FILLER = "\0"
"""A piece that stands for any word, such as a call's id or the name of a value's type."""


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


@dataclass(frozen=True, kw_only=True)
class NamedJson:
    """The whole call is one JSON object, such as {"name": …, "arguments": {…}}."""

    name_key: str | None = "name"
    """If None, the tool's name is the key of its arguments."""
    arguments_key: str = "arguments"
    id_key: str | None = None
    id_comes_first: bool = False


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
class Group:
    """The markup around and between all the calls of a reply."""

    opening: Pieces = ()
    between: Pieces = ()
    closing: Pieces = ()


@dataclass(frozen=True, kw_only=True)
class Calls:
    """The markup of a tool call."""

    opening: Pieces = ()
    """The markup before the name."""
    middle: Pieces = ()
    arguments: BareJson | NamedJson | Tags | Literals
    closing: Pieces = ()
    group: Group | None = None
    other_opener: str = ""
    """What the model may write in place of the first marker."""

    @property
    def openers(self) -> Pieces:
        """The markers that begin a reply's first call."""
        return solid((*solid(self.lead)[:1], self.other_opener))

    @property
    def lead(self) -> Pieces:
        """The markup before a reply's first call. With none, a call is a whole message."""
        return (*(self.group.opening if self.group else ()), *self.opening)

    @property
    def tail(self) -> Pieces:
        """The markup after a reply's last call."""
        return (*self.closing, *(self.group.closing if self.group else ()))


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
        """Return the markup that begins a message on this channel."""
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
    is_generic: bool = False
    """True if the syntax of calls is ours and not the model's, so the prompt must teach it."""
    describes_tools: bool = False
    """True if our own words declare the tools too, and not the template's."""
    efforts: tuple[str, ...] = ()
    """The levels of effort that the model knows, if its template passes on any word."""
    tokens: frozenset[str] = frozenset()
    """Tokens in the markup that are only part of a piece, or are not in angle brackets."""

    @property
    def hidden(self) -> Pieces:
        return (*filter(None, [self.answer_open]), *self.decorations)

    @cached_property
    def markers(self) -> frozenset[str]:
        """The pieces that a vocabulary may have as tokens."""
        return self.tokens.union(filter(looks_like_marker, strings_in(self)))

    @property
    def call_markup(self) -> list[str]:
        """Every piece of a call that is not its name, a key or a value."""
        return [piece for piece in strings_in(self.calls) if piece.strip()]


def looks_like_marker(text: str) -> bool:
    """True for text in angle brackets."""
    return text.startswith("<") and text.endswith(">")


def solid(pieces: Iterable[str]) -> Pieces:
    """Leave out the white space and the fillers, which a reader cannot look for."""
    return tuple(piece for piece in pieces if piece.strip() and piece != FILLER)


def split_at(text: str, tokens: Iterable[str]) -> list[str]:
    """Split markup into the spellings of these tokens and the text between them."""
    return [part for part in _any_of(frozenset(tokens)).split(text) if part]


@lru_cache(maxsize=64)
def _any_of(tokens: frozenset[str]) -> re.Pattern[str]:
    longest_first = sorted(tokens, key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def strings_in(value: object) -> list[str]:
    """List every string in a format or a part of one, at any depth."""
    if isinstance(value, str):
        return [value]
    if is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in fields(value))
    return [text for part in value for text in strings_in(part)] if isinstance(value, tuple) else []
