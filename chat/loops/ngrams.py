"""Find the stretch at the end of a reply that says next to nothing new."""

from array import array

import numpy as np

ORDER = 4
NUMBER = (1 << 20) - 1
"""The symbol of every token of digits, so that a cycle is found although its numbers change."""
_FRESH_SHARES = (0.01, 0.08)  # in an exact cycle, and in a near one
_BITS = NUMBER.bit_length()
_CONTEXT = (1 << _BITS * (ORDER - 1)) - 1
_WINDOWS = sorted((size << n for size in (48, 64) for n in range(9)), reverse=True)
_FRESH_WEIGHT = 4  # in looking for an onset, one new n-gram outweighs so many old ones


def symbol_of(token: int, piece: bytes) -> int:
    """Return what stands for a token in an n-gram."""
    return NUMBER if piece.strip().isdigit() else token


def extended(context: int, symbol: int) -> int:
    """Add a symbol to the last `ORDER - 1`, which are packed into one number."""
    return (context << _BITS | symbol) & _CONTEXT


class NgramIndex:
    """Knows, for each token, where and how often its n-gram occurred before."""

    def __init__(self) -> None:
        self._context = 0
        self._latest: dict[int, int] = {}
        self._earlier, self._copies = array("i"), array("i")

    def __len__(self) -> int:
        return len(self._earlier)

    def add(self, symbol: int) -> None:
        ngram = self._context << _BITS | symbol
        earlier = self._latest.get(ngram, -1)
        self._latest[ngram], self._context = len(self._earlier), ngram & _CONTEXT
        self._earlier.append(earlier)
        self._copies.append(self._copies[earlier] + 1 if earlier >= 0 else 1)

    def stale_windows(self, least: int) -> list[int]:
        """Return how many of the last tokens repeat their first quarter: exactly, and nearly.

        So a cycle is found in its fourth turn at the earliest.
        """
        end = len(self)
        if 2 * self._earlier[-48:].count(-1) > 48:
            return []
        earlier = np.frombuffer(self._earlier[-_WINDOWS[0] :], np.intc)
        rests = {size: earlier[size // 4 - size :] for size in _WINDOWS if least <= size <= end}
        fresh = {n: np.count_nonzero(rest < end - n) / rest.size for n, rest in rests.items()}
        largest = (max((n for n in fresh if fresh[n] <= most), default=0) for most in _FRESH_SHARES)
        return sorted(set(largest) - {0})

    def copies(self, size: int) -> int:
        """Return how often the cycle in the last `size` tokens has been written in all."""
        return sorted(self._copies[-size // 4 :])[size // 16]

    def past_copies(self, count: int) -> int:
        """Return the index from which every n-gram has been written more than `count` times."""
        return int(np.flatnonzero(np.array(self._copies) <= count)[-1]) + 1

    def onset(self, size: int) -> int:
        """Return where the stretch that ends with the last `size` tokens first repeats itself."""
        earlier = np.frombuffer(self._earlier[-2 * size :], np.intc)
        gains = np.where(earlier >= len(self) - earlier.size, 1, -_FRESH_WEIGHT)[::-1].cumsum()
        return max(len(self) - int(gains.argmax()) - ORDER, 1)
