"""Messages in, events out, on any GGUF."""

from ..markup.reply import CallAbandoned, CallArguments, CallStart, Content, Reasoning, ToolCall
from ..native.hardware import Hardware
from ..native.sampler import Sampling
from .engine import ContextFullError
from .events import Reply, Usage
from .request import Thinking
from .session import Chat

__all__ = [
    "CallAbandoned",
    "CallArguments",
    "CallStart",
    "Chat",
    "Content",
    "ContextFullError",
    "Hardware",
    "Reasoning",
    "Reply",
    "Sampling",
    "Thinking",
    "ToolCall",
    "Usage",
]
