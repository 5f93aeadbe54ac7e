"""Tokens in, tokens out."""

from .engine import ContextFullError, Engine
from .generation import Choice, Ending, Generation

__all__ = ["Choice", "ContextFullError", "Ending", "Engine", "Generation"]
