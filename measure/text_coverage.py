"""How much text a mixture of experts needs, and how much each of its experts saw."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
from gguf import Keys

from ..options.measure import CHUNK_TOKENS
from ..report import Reporter, counted
from ..storage.gguf.header import Value, as_typed
from .imatrix import Imatrix

TOKENS_AN_EXPERT = 2000
"""What an expert should see on average. It decides the default amount of text."""
_LEAST_TOKENS = 20 * CHUNK_TOKENS


@dataclass(frozen=True)
class TextCoverage:
    """How much text a model was calibrated on, and how much of it reached its experts."""

    text: str
    """The name of the text, as the GGUF's header has it."""
    tokens: int
    typical_expert_tokens: int | None = None
    """The median over all layers' experts, or the mean if they were not counted. None if dense."""
    least_expert_tokens: int | None = None
    """What the least used expert saw. None unless an imatrix counted that."""

    def describe(self) -> str:
        """Put it in one line."""
        typical, least = self.typical_expert_tokens, self.least_expert_tokens
        said = f"Calibrated on {counted(self.tokens, 'token')} of {self.text}."
        if typical is None:
            return said
        if least is None:
            return f"{said} An expert saw {typical:,} of them on average."
        return f"{said} A typical expert saw {typical:,} of them, and the least used {least:,}."


def routed_share(metadata: Mapping[str, Value]) -> Fraction:
    """Return the share of all tokens that an expert sees on average. It is 1 for a dense model."""
    architecture = as_typed(metadata.get(Keys.General.ARCHITECTURE, "")).value
    used, experts = (
        as_typed(metadata.get(key.format(arch=architecture), 1)).value
        for key in (Keys.LLM.EXPERT_USED_COUNT, Keys.LLM.EXPERT_COUNT)
    )
    is_routed = isinstance(used, int) and isinstance(experts, int) and 0 < used < experts
    return Fraction(used, experts) if is_routed else Fraction(1)


def default_chunks(metadata: Mapping[str, Value], size: int = CHUNK_TOKENS, spare: int = 0) -> int:
    """Count the chunks in which each expert sees enough tokens, if `spare` of them are held out."""
    for_experts = math.ceil(TOKENS_AN_EXPERT / routed_share(metadata) / size)
    return max(for_experts + spare, math.ceil(_LEAST_TOKENS / size), 2)


def warn_if_too_short(text: str, tokens: int, share: Fraction, reporter: Reporter) -> None:
    """Warn if a text gives a model's experts fewer tokens than they need."""
    if share < 1 and tokens * share < TOKENS_AN_EXPERT:
        reporter.warning(
            f"An expert will see about {round(tokens * share):,} tokens of {text}, and needs "
            f"{TOKENS_AN_EXPERT:,}. Calibrating on {math.ceil(TOKENS_AN_EXPERT / share):,} tokens "
            f"in place of {tokens:,} would give a better file."
        )


def expected_coverage(text: str, tokens: int, share: Fraction) -> TextCoverage:
    """Describe a calibration in which nothing counted each expert's tokens."""
    return TextCoverage(text, tokens, round(tokens * share) if share < 1 else None)


def imatrix_coverage(imatrix: Imatrix, share: Fraction) -> TextCoverage:
    """Describe the calibration that made an imatrix, from its counts if it has them."""
    text = ", ".join(dict.fromkeys(Path(name).name for name in imatrix.datasets)) or "a text"
    entries = imatrix.tensors.items()
    routed = [entry.counts for name, entry in entries if "_exps." in name and entry.counts.size > 1]
    tokens = imatrix.chunks * (imatrix.chunk_size or CHUNK_TOKENS)
    if not routed:
        return expected_coverage(text, tokens, share)
    seen = np.concatenate(routed)
    return TextCoverage(text, tokens, round(float(np.median(seen))), int(seen.min()))
