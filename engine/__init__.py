"""Tokens in, tokens out."""

from .engine import ContextFullError, Engine, require_room
from .generation import Choice, Ending, Generation

__all__ = ["Choice", "ContextFullError", "Ending", "Engine", "Generation", "require_room"]
