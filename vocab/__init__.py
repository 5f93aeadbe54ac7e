"""Read tokenizer files of any kind into one Vocab."""

from .read import has_tokenizer, is_sentencepiece, read_vocab
from .vocab import Vocab

__all__ = ["Vocab", "has_tokenizer", "is_sentencepiece", "read_vocab"]
