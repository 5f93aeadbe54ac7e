"""Which ids end generation, and why."""

from .rules import StopToken, find_stop_tokens
from .slots import stop_metadata, stored_stop_ids

__all__ = ["StopToken", "find_stop_tokens", "stop_metadata", "stored_stop_ids"]
