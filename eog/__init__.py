"""Which ids end generation, and why."""

from .probes import inside_turn
from .rules import StopToken, find_stop_tokens, find_token
from .slots import ALL_IDS_KEY, stop_metadata, stored_stop_ids
from .upstream import BY_SPELLING, llama_cpp_stops

__all__ = [
    "ALL_IDS_KEY",
    "BY_SPELLING",
    "StopToken",
    "find_stop_tokens",
    "find_token",
    "inside_turn",
    "llama_cpp_stops",
    "stop_metadata",
    "stored_stop_ids",
]
