"""Messages in, events out, on any GGUF."""

from ..native.sampler import Sampling
from .engine import ContextFullError
from .events import Content, Reply, Usage
from .session import Chat

__all__ = ["Chat", "Content", "ContextFullError", "Reply", "Sampling", "Usage"]
