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
_DRIFT_SHARE, _LONGEST_DRIFT = 0.4, 384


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
        fresh = self._fresh_shares(least, _WINDOWS[0])
        largest = (max((n for n in fresh if fresh[n] <= most), default=0) for most in _FRESH_SHARES)
        return sorted(set(largest) - {0})

    def repetitive_windows(self, least: int) -> list[int]:
        """Return the numbers of last tokens, up to a few hundred, in which most n-grams repeat."""
        fresh = self._fresh_shares(least, _LONGEST_DRIFT)
        return [size for size, share in fresh.items() if share <= _DRIFT_SHARE]

    def copies(self, size: int) -> int:
        """Return how often the cycle in the last `size` tokens has been written in all."""
        return sorted(self._copies[-size // 4 :])[size // 16]

    def past_copies(self, count: int) -> int:
        """Return the index from which every n-gram has been written more than `count` times."""
        return int(np.flatnonzero(np.array(self._copies) <= count)[-1]) + 1

    def onset(self, size: int, *, with_drift: bool) -> int:
        """Return where the stretch that ends with the last `size` tokens first repeats itself.

        Prose slides into a loop. `with_drift` includes the text before it that is mostly repeats.
        """
        span, fresh_weight = (
            (2 * size + 2 * _LONGEST_DRIFT, 1) if with_drift else (2 * size, _FRESH_WEIGHT)
        )
        earlier = np.frombuffer(self._earlier[-span:], np.intc)
        gains = np.where(earlier >= len(self) - earlier.size, 1, -fresh_weight)[::-1].cumsum()
        return max(len(self) - int(gains.argmax()) - ORDER, 1)

    def _fresh_shares(self, least: int, most: int) -> dict[int, float]:
        """For each window, the share of its last three quarters whose n-grams are new in it."""
        end = len(self)
        if 2 * self._earlier[-48:].count(-1) > 48:
            return {}
        earlier = np.frombuffer(self._earlier[-most:], np.intc)
        rests = {n: earlier[n // 4 - n :] for n in _WINDOWS if least <= n <= min(end, most)}
        return {n: np.count_nonzero(rest < end - n) / rest.size for n, rest in rests.items()}
