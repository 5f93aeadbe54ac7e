"""Every rule about which token ids end generation (EOG, in llama.cpp's terms).

rules.py finds a model's stop tokens, slots.py stores them in a GGUF, upstream.py says what
llama.cpp makes of that, and review.py judges the stop tokens that a GGUF already has.
"""

from .rules import StopToken, find_stop_tokens, require_end_of_turn
from .slots import stop_metadata
from .upstream import llama_cpp_stops

__all__ = [
    "StopToken",
    "find_stop_tokens",
    "llama_cpp_stops",
    "require_end_of_turn",
    "stop_metadata",
]
