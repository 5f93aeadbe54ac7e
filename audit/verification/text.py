"""The text that files are measured on, which none of them may have been calibrated on.

Every file first gets 16 chunks of the built-in text. If a standard error is then over 5% of its KL
divergence, all files get as many more as that one needs, up to 32.
"""

from dataclasses import dataclass
from itertools import zip_longest
from pathlib import PurePosixPath

import numpy as np

from ...library.conversions import short_hash
from ...measure.builtin_text import held_out_chunks
from ...measure.corpus import Chunks, text_chunks
from ...measure.overlap import was_calibrated_on
from ...model.model_file import ModelFile
from ...options.measure import TextOptions
from ...report import InputError, OptionError, Reporter

FIRST_CHUNKS, MOST_CHUNKS = 16, 32
"""Of the built-in text. The first show whether the rest are needed."""


@dataclass(frozen=True)
class EvaluationText:
    """The chunks that files may be measured on, in their order."""

    chunks: Chunks
    domains: tuple[str, ...] = ()
    """Each chunk's, if it is the built-in text."""
    name: str | None = None
    """Its file's name, if it has one and that is known."""

    def __str__(self) -> str:
        return self.name or ("the built-in text" if self.domains else "the saved logits' text")

    @property
    def distinctive(self) -> Chunks:
        """The chunks to look for in a calibration text. Conversations share a template's words."""
        return self.chunks[np.array(self.domains) != "tools"] if self.domains else self.chunks

    def vocabulary_key(self, model: ModelFile) -> str:
        """Hash what these chunks' ids spell in a model. Two models may differ in other tokens."""
        tokens = model.vocab.tokens
        spelled = [tokens[id] for id in np.unique(self.chunks) if id < len(tokens)]
        return short_hash(ascii((len(tokens), spelled)))

    def require_unseen_by(self, model: ModelFile) -> None:
        """Refuse a model that was calibrated on this text. Other tools record only its name."""
        dataset = (model.header.get("quantize.imatrix.dataset", str) or "").replace("\\", "/")
        if was_calibrated_on(model.header, self.distinctive):
            raise self.seen_error(str(model))
        has_sketch = any("text_sketch" in key for key in model.header.metadata)
        if not has_sketch and PurePosixPath(dataset).name == self.name:
            raise OptionError(
                f"{model} was calibrated on a text named {self.name}, which would flatter it.",
                "Measure on another text. If this is another, give it another name.",
            )

    def seen_error(self, subject: str) -> OptionError:
        return OptionError(
            f"{subject} is calibrated on {self}, or on a part of it, which would flatter it.",
            "Name another text with --text" + (", or leave that out." if self.name else "."),
        )


def read_text(model: ModelFile, passage: TextOptions, reporter: Reporter) -> EvaluationText:
    """Cut the user's text into chunks, or else the built-in text, whose domains take turns."""
    if passage.text:
        return EvaluationText(text_chunks(model, passage), name=passage.text.name)
    most = passage.chunks or MOST_CHUNKS
    by_domain = held_out_chunks(model, most, size=passage.chunk_size, reporter=reporter)
    turns = zip_longest(*([(name, row) for row in rows] for name, rows in by_domain.items()))
    rows = [row for turn in turns for row in turn if row][:most]
    if not rows:
        raise InputError(
            f"The built-in text is too short for chunks of {passage.chunk_size:,} tokens.",
            "Give more text with --text, or a smaller -c.",
        )
    return EvaluationText(np.array([row for _, row in rows]), tuple(name for name, _ in rows))
