"""Byte-level BPE: its alphabet, and merges from ranks."""

import codecs
from collections.abc import Callable, Mapping

import numpy as np

# GPT-2's alphabet: a printable byte stands for itself, and the others take U+0100 onwards.
_HIDDEN = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_ALPHABET = "".join(
    chr(0x100 + _HIDDEN.index(byte) if byte in _HIDDEN else byte) for byte in range(256)
)
_HASH_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64


def spell(data: bytes) -> str:
    """Write bytes in GPT-2's alphabet, as byte-level vocabularies store them."""
    return codecs.charmap_decode(data, "strict", _ALPHABET)[0]  # pyright: ignore[reportArgumentType]


def derive_merges(ranks: Mapping[str, int]) -> list[str]:
    """Every way to join two tokens into a third, in the order of the third's rank.

    tiktoken joins whichever neighbours make the lowest rank, so no split may be left out.
    """
    tokens = sorted(ranks, key=ranks.__getitem__)
    lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
    ends = np.cumsum(lengths)
    starts = ends - lengths
    find = _token_finder("".join(tokens), starts, ends)

    # A million cuts, one before each character of each token. Slicing them would take a second.
    whole = np.repeat(np.arange(len(tokens)), lengths)
    cut = np.arange(len(whole))
    left = find(starts[whole], cut)
    whole, cut, left = (values[left >= 0] for values in (whole, cut, left))
    right = find(cut, ends[whole])
    whole, left, right = (values[right >= 0] for values in (whole, left, right))

    order = np.argsort(whole * len(tokens) + left, kind="stable")
    spellings = np.array(tokens, object)
    return list(map(" ".join, zip(spellings[left[order]], spellings[right[order]], strict=True)))


def _token_finder(
    text: str, starts: np.ndarray, ends: np.ndarray
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A function from spans of `text` to the tokens that they spell, or -1, by a rolling hash."""
    characters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.uint64)
    powers, inverses = (
        np.cumprod(np.full(len(text) + 1, pow(_HASH_BASE, sign, 2**64), np.uint64))
        for sign in (1, -1)
    )
    sums = np.zeros(len(text) + 1, np.uint64)
    np.cumsum((characters + 1) * powers[:-1], out=sums[1:])

    def hashed(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return (sums[end] - sums[start]) * inverses[start]

    by_hash = np.argsort(hashed(starts, ends))
    known = hashed(starts, ends)[by_hash]

    def find(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        wanted = hashed(start, end)
        order = np.argsort(wanted)  # a search in order stays in the processor's cache
        at = np.empty_like(order)
        at[order] = np.searchsorted(known, wanted[order]).clip(max=len(known) - 1)
        return np.where((known[at] == wanted) & (start < end), by_hash[at], -1)

    return find
