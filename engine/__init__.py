"""Loads a model onto the devices and generates tokens from tokens, with a shared cache."""

from .engine import Engine
from .generation import Ending, Generation, NextTokens
from .room import ContextFullError, require_room

__all__ = ["ContextFullError", "Ending", "Engine", "Generation", "NextTokens", "require_room"]
