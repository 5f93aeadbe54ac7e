"""tiktoken's file: a token in base64 and its rank, on each line."""

import binascii
import re

from ..report import DamagedError
from .bpe import derive_merges, spell
from .draft import VocabDraft
from .vocab import BYTE_LEVEL

_FIRST_LINE = re.compile(rb"[A-Za-z0-9+/]+=* \d+\r?(\n|$)")


def looks_like_ranks(data: bytes) -> bool:
    """True if the first line is a base64 token and a rank."""
    return _FIRST_LINE.match(data) is not None


def read_ranks(data: bytes, where: str) -> VocabDraft:
    """Read tiktoken's ranks, and derive the merges from them."""
    tokens = {}
    for number, line in enumerate(data.splitlines(), 1):
        if not line.strip():
            continue
        try:
            encoded, digits = line.split()
            rank, token = int(digits), spell(binascii.a2b_base64(encoded, strict_mode=True))
        except ValueError:
            raise DamagedError(
                f"Line {number} of {where} is not a base64 token and a rank.", "Download it again."
            ) from None
        if rank in tokens:
            raise DamagedError(
                f"Line {number} of {where} repeats rank {rank}.", "Download it again."
            )
        tokens[rank] = token
    merges = derive_merges({token: rank for rank, token in tokens.items()})
    return VocabDraft(model=BYTE_LEVEL, tokens=tokens, merges=merges, whole_words_first=True)
