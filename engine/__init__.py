"""Tokens in, tokens out."""

from .engine import ContextFullError, Engine, require_room
from .generation import Ending, Generation, NextTokens

__all__ = ["ContextFullError", "Ending", "Engine", "Generation", "NextTokens", "require_room"]
