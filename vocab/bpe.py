"""Byte-level BPE: its alphabet, and merges from ranks."""

from collections.abc import Mapping

_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
# GPT-2's alphabet: a printable byte stands for itself, and the others take U+0100 onwards.
_STAND_INS = {
    byte: 0x100 + index for index, byte in enumerate(sorted(set(range(256)) - _PRINTABLE))
}


def spell(data: bytes) -> str:
    return data.decode("latin-1").translate(_STAND_INS)


def derive_merges(ranks: Mapping[str, int]) -> list[str]:
    """Every way to join two tokens into a third, in the order of the third's rank.

    tiktoken joins whichever neighbours make the lowest rank, so no split may be left out.
    """
    rank_of = ranks.get
    merges = []
    for token in sorted(ranks, key=ranks.__getitem__):
        splits = [
            (left, right, cut)
            for cut in range(1, len(token))
            if (left := rank_of(token[:cut])) is not None
            and (right := rank_of(token[cut:])) is not None
        ]
        merges += [f"{token[:cut]} {token[cut:]}" for _, _, cut in sorted(splits)]
    return merges
