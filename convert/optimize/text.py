"""The text that a model is calibrated on, and the part of it that is held out to judge results."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...library.conversions import short_hash
from ...measure.encoding import Chunks

HELD_OUT_CHUNKS, _VALIDATION_CHUNKS = 4, 2


@dataclass(frozen=True)
class CalibrationText:
    """A text in chunks of tokens, which has three parts.

    The imatrix is made from all but the held-out chunks, on which the search compares its trials.
    GPTQ is calibrated on all but the validation chunks, which are the first of the held-out ones.
    On those it decides, for each tensor, whether it has done better than plain rounding.
    """

    dataset: str
    """Its name in a GGUF's header."""
    count: int
    holds_out: bool
    """True if some chunks are kept from the imatrix, for the search's trials or for GPTQ."""
    key: str
    """A hash of the text, and of how much the model is to add to it."""
    chunks: Chunks
    """Fewer than `count` until the model has written the rest."""
    is_mixed: bool = False
    """True if its chunks come from several texts in turn."""

    @classmethod
    def of(
        cls,
        dataset: str,
        chunks: Chunks,
        count: int | None = None,
        *,
        holds_out: bool,
        is_mixed: bool,
    ) -> Self:
        """Make a text of these chunks. With a larger `count`, the model is to write the rest."""
        count = count or len(chunks)
        key = short_hash(repr((chunks.tobytes(), dataset, count, holds_out)))
        return cls(dataset, count, holds_out, key, chunks, is_mixed)

    def first(self, count: int) -> Self:
        """Return the text that asking for only so many chunks would have given."""
        chunks = self.chunks[:count]
        return self.of(
            self.dataset, chunks, count, holds_out=self.holds_out, is_mixed=self.is_mixed
        )

    @property
    def own_count(self) -> int:
        """The chunks that the model has yet to write."""
        return self.count - len(self.chunks)

    @property
    def held_out_count(self) -> int:
        return held_out_among(self.count) if self.holds_out else 0

    @property
    def validation_count(self) -> int:
        return validation_among(self.count) if self.holds_out else 0

    def split(self) -> tuple[Chunks, Chunks]:
        """Return the chunks to calibrate on, and the held-out ones, from all over the text."""
        count = self.held_out_count
        spread = [(2 * index + 1) * len(self.chunks) // (2 * count) for index in range(count)]
        # In a mixed text, chunks at even steps could all be of one kind, and the first are not.
        picked = list(range(count)) if self.is_mixed else spread
        return np.delete(self.chunks, picked, axis=0), self.chunks[picked]


def held_out_among(chunks: int) -> int:
    """Count the chunks of a text that its imatrix and its experts' scores are not made from."""
    return min(chunks // 2, HELD_OUT_CHUNKS)


def validation_among(chunks: int) -> int:
    """Count the chunks of a text that GPTQ is not calibrated on."""
    return min(chunks // 2, _VALIDATION_CHUNKS)
