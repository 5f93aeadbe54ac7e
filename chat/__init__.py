"""Messages in, events out, on any GGUF."""

from ..engine import ContextFullError
from ..markup.messages.reading import Message
from ..markup.reply.events import (
    CallAbandoned,
    CallArguments,
    CallStart,
    Content,
    Reasoning,
    ToolCall,
)
from ..options.hardware import CacheType, Hardware
from ..options.sampling import Sampling
from ..options.thinking import Thinking
from .events import Event, Loop, Reply, Usage
from .keywords import ReplyOptions, ToolChoice
from .session import Chat
from .typed import run_tool

__all__ = [
    "CacheType",
    "CallAbandoned",
    "CallArguments",
    "CallStart",
    "Chat",
    "Content",
    "ContextFullError",
    "Event",
    "Hardware",
    "Loop",
    "Message",
    "Reasoning",
    "Reply",
    "ReplyOptions",
    "Sampling",
    "Thinking",
    "ToolCall",
    "ToolChoice",
    "Usage",
    "run_tool",
]
