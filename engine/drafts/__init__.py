"""Guess a reply's next tokens, so that one batch can check several.

A guess only decides what is computed together. Every token is still sampled as it would have been.
"""

from .drafter import Drafter, DraftRequest

__all__ = ["DraftRequest", "Drafter"]
