"""What is known about one of llama.cpp's sequences."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .tokens import Tokens, position_at, token_array


class StateSnapshot(NamedTuple):
    """A saved recurrent state or sliding window, which trimming a slot cannot bring back."""

    length: int
    state: bytes
    is_landmark: bool


@dataclass(eq=False)
class Slot:
    """One of llama.cpp's sequences, and what is known to be cached in it."""

    id: int
    tokens: Tokens = field(default_factory=token_array)
    """An interrupted step may leave more in llama.cpp, so a slot is always rewound before use."""
    snapshots: list[StateSnapshot] = field(default_factory=list)
    is_busy: bool = False
    first_prompt: int = 0
    """The length of its conversation's first prompt."""
    is_superseded: bool = False
    """True if its conversation has continued in another slot."""
    inflation: int = 0
    """The cache's GreedyDual clock when this slot was last used."""

    def position(self, length: int) -> int:
        """Return llama.cpp's position after this many of its tokens."""
        return position_at(self.tokens, length)
