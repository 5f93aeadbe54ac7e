"""How other converters, and earlier ones, wrote each family. To add one, list it in its module."""

from collections.abc import Collection

from ...storage.gguf.reader import Header
from . import glm4, glm4_moe_lite, glm5_next
from .spelling import Spelling

SPELLINGS = (*glm4.SPELLINGS, *glm4_moe_lite.SPELLINGS, *glm5_next.SPELLINGS)


def find_spelling(header: Header, tensors: Collection[str]) -> Spelling | None:
    """Return the first spelling that a GGUF has, or None if it has no other than llama.cpp's."""
    return next((each for each in SPELLINGS if each.matches(header, tensors)), None)
