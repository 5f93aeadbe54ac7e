"""Loads a model onto the devices and generates tokens from tokens, with a shared cache."""

from .engine import ContextFullError, Engine, require_room
from .generation import Ending, Generation, NextTokens

__all__ = ["ContextFullError", "Ending", "Engine", "Generation", "NextTokens", "require_room"]
