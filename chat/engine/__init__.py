"""Tokens in, tokens out."""

from .engine import ContextFullError, Engine
from .generation import Ending, Generation

__all__ = ["ContextFullError", "Ending", "Engine", "Generation"]
