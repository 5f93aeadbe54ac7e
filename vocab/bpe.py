"""Byte-level BPE: its alphabet, and merges from ranks."""

import codecs
from collections.abc import Mapping

# GPT-2's alphabet: a printable byte stands for itself, and the others take U+0100 onwards.
_HIDDEN = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_ALPHABET = "".join(
    chr(0x100 + _HIDDEN.index(byte) if byte in _HIDDEN else byte) for byte in range(256)
)


def spell(data: bytes) -> str:
    return codecs.charmap_decode(data, "strict", _ALPHABET)[0]  # pyright: ignore[reportArgumentType]


def derive_merges(ranks: Mapping[str, int]) -> list[str]:
    """Every way to join two tokens into a third, in the order of the third's rank.

    tiktoken joins whichever neighbours make the lowest rank, so no split may be left out.
    """
    merges = []
    for token in sorted(ranks, key=ranks.__getitem__):
        splits = [
            (ranks[left], f"{left} {right}")
            for cut in range(1, len(token))
            if (right := token[cut:]) in ranks and (left := token[:cut]) in ranks
        ]
        splits.sort()
        for _, merge in splits:
            merges.append(merge)
    return merges
