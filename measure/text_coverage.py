"""How much text a mixture of experts needs, and how much each of its experts saw."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from gguf import Keys

from ..options.measure import CHUNK_TOKENS
from ..report import counted
from ..storage.gguf.header import Value, as_typed

TOKENS_AN_EXPERT = 3000
"""What an expert should see on average. It decides the default amount of text."""
LEAST_CHUNKS = 20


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


def chunks_for_experts(share: Fraction, size: int = CHUNK_TOKENS) -> int:
    """Count the chunks in which an expert with this share of the tokens sees enough of them."""
    return math.ceil(TOKENS_AN_EXPERT / share / size)


def text_coverage(
    text: str, tokens: int, share: Fraction, counts: Iterable[np.ndarray] = ()
) -> TextCoverage:
    """Describe a calibration. `counts` are an imatrix's: for each tensor, each matrix's tokens."""
    if share == 1:
        return TextCoverage(text, tokens)
    # Stacked matrices that every token goes through, such as those of MLA, are not experts.
    if routed := [each for each in counts if len(each) > 1 and each.min() < tokens]:
        seen = np.concatenate(routed)
        return TextCoverage(text, tokens, round(float(np.median(seen))), int(seen.min()))
    return TextCoverage(text, tokens, round(tokens * share))
