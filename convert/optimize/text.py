"""The text that a model is calibrated on, and the part of it that is held out to judge results."""

from dataclasses import dataclass

import numpy as np

from ...library.conversions import short_hash
from ...measure.corpus import Chunks, corpus_chunks
from ...model.model_file import open_whole_model
from ...report import OptionError
from ...storage.gguf.header import stand_in
from ..content import ModelContent
from ..request import ConversionRequest

_OWN_CHUNKS, _HELD_OUT_CHUNKS, _VALIDATION_CHUNKS = 20, 4, 2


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
    """A hash of the user's text, or of the request for the model's own."""
    chunks: Chunks | None
    """None until the model has written its own text."""

    @property
    def held_out_count(self) -> int:
        return min(_HELD_OUT_CHUNKS, self.count // 2) if self.holds_out else 0

    @property
    def validation_count(self) -> int:
        return validation_among(self.count) if self.holds_out else 0

    def split(self) -> tuple[Chunks, Chunks]:
        """Return the chunks to calibrate on, and the held-out ones, from all over the text."""
        assert self.chunks is not None
        count = self.held_out_count
        picked = [(2 * index + 1) * len(self.chunks) // (2 * count) for index in range(count)]
        return np.delete(self.chunks, picked, axis=0), self.chunks[picked]


def read_calibration_text(content: ModelContent, request: ConversionRequest) -> CalibrationText:
    """Tokenise the text of --calibrate, or else decide how much the model is to write."""
    options, holds_out = request.search, request.measures or request.uses_gptq or request.prunes
    if options.calibrate and options.corpus:
        with stand_in(content.metadata, []) as path:
            chunks = corpus_chunks(open_whole_model(path), options.corpus)
        dataset, count = options.calibrate.name, len(chunks)
    else:
        # Someone else's imatrix leaves only the probes and the trials in need of text.
        usual = 2 * _HELD_OUT_CHUNKS if request.imatrix and not request.uses_gptq else _OWN_CHUNKS
        chunks, dataset, count = None, "the model's own text", options.calibration_chunks or usual
    if holds_out and count < 2:
        raise OptionError(
            f"{'--gptq' if request.uses_gptq else 'A search'} needs 2 chunks of text or more, "
            "since it holds some out.",
            "Give more text, or raise --calibration-chunks.",
        )
    key = short_hash(repr((b"" if chunks is None else chunks.tobytes(), dataset, count, holds_out)))
    return CalibrationText(dataset, count, holds_out, key, chunks)


def validation_among(chunks: int) -> int:
    """Count the chunks of a text that GPTQ is not calibrated on."""
    return min(chunks // 2, _VALIDATION_CHUNKS)
