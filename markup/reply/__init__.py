"""The one parser: a reply's tokens in, events out."""

from .events import CallAbandoned, CallArguments, CallStart, Content, Delta, Reasoning, ToolCall
from .parser import ReplyParser

__all__ = [
    "CallAbandoned",
    "CallArguments",
    "CallStart",
    "Content",
    "Delta",
    "Reasoning",
    "ReplyParser",
    "ToolCall",
]
