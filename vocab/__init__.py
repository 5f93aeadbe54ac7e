"""Tokenizer files of any kind in, one Vocab out."""

from .read import read_vocab
from .vocab import Vocab

__all__ = ["Vocab", "read_vocab"]
