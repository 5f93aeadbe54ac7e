"""Messages in, events out, on any GGUF."""

from ..engine import ContextFullError
from ..markup.reply.events import (
    CallAbandoned,
    CallArguments,
    CallStart,
    Content,
    Reasoning,
    ToolCall,
)
from ..options.hardware import Hardware
from ..options.sampling import Sampling
from ..options.thinking import Thinking
from .events import Loop, Reply, Usage
from .session import Chat

__all__ = [
    "CallAbandoned",
    "CallArguments",
    "CallStart",
    "Chat",
    "Content",
    "ContextFullError",
    "Hardware",
    "Loop",
    "Reasoning",
    "Reply",
    "Sampling",
    "Thinking",
    "ToolCall",
    "Usage",
]
