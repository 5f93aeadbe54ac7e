"""Rotary position settings, as transformers 4 and 5 write them."""

import math
from dataclasses import dataclass, field

import numpy as np
from gguf import Keys

from ...storage.header import Metadata
from ..checkpoint.config import Config

DEFAULT_BASE = 10000.0


@dataclass(frozen=True)
class Rope:
    dimensions: int
    base: float
    scaling: Metadata = field(default_factory=dict)
    extended_context: int = 0
    """The length that YaRN reaches, which configs often leave out of their own maximum."""
    divisors: np.ndarray | None = None
    """One for each frequency, where no key can express the scaling."""

    def metadata(self) -> Metadata:
        return {
            Keys.Rope.DIMENSION_COUNT: self.dimensions,
            Keys.Rope.FREQ_BASE: self.base,
            **self.scaling,
        }


def read_rope(config: Config, head_size: int, context: int, kinds: tuple[str, ...]) -> Rope:
    """`kinds` names the scalings that llama.cpp applies to this architecture."""
    section = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    base = section.number("rope_theta", config.number("rope_theta", DEFAULT_BASE))
    fraction = section.number("partial_rotary_factor", config.number("partial_rotary_factor", 1))
    plain = Rope(int(head_size * fraction), base)
    kind_key = "rope_type" if section.get("rope_type") else "type"
    kind = section.get(kind_key, "default")
    if kind == "default":
        return plain
    if kind not in kinds:
        raise section.unsupported(kind_key, f"only {' or '.join(kinds)} scaling can be converted")
    original_key = "original_max_position_embeddings"
    original = config.integer(original_key, section.integer(original_key, context))
    if kind == "yarn":
        return _yarn(plain, section, section.number("factor", context / original), original)
    if kind == "llama3":
        return Rope(plain.dimensions, base, divisors=_llama3_divisors(plain, section, original))
    return linear(plain, section.number("factor"))


def linear(plain: Rope, factor: float) -> Rope:
    scaling: Metadata = {Keys.Rope.SCALING_TYPE: "linear", Keys.Rope.SCALING_FACTOR: factor}
    return Rope(plain.dimensions, plain.base, scaling)


def _yarn(plain: Rope, section: Config, factor: float, original: int) -> Rope:
    # GGUF has keys for the first two, but llama.cpp does not read them.
    section.require("beta_fast", 32)
    section.require("beta_slow", 1)
    section.require("truncate", True)

    def magnitude(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    wanted = magnitude(1)
    if section.get("mscale") and section.get("mscale_all_dim"):
        wanted = magnitude(section.number("mscale")) / magnitude(section.number("mscale_all_dim"))
    wanted = section.number("attention_factor", wanted)
    scaling: Metadata = {
        Keys.Rope.SCALING_TYPE: "yarn",
        Keys.Rope.SCALING_FACTOR: factor,
        Keys.Rope.SCALING_ORIG_CTX_LEN: original,
    }
    if not math.isclose(wanted, magnitude(1)):  # llama.cpp applies the usual magnitude itself
        scaling[Keys.Rope.SCALING_ATTN_FACTOR] = wanted / magnitude(1)
    return Rope(plain.dimensions, plain.base, scaling, min(int(original * factor), 2**31 - 1))


def _llama3_divisors(plain: Rope, section: Config, original: int) -> np.ndarray:
    """Slow frequencies are divided by the factor, fast ones kept, and those between blended."""
    slow, fast = section.number("low_freq_factor"), section.number("high_freq_factor")
    frequencies = plain.base ** -(np.arange(0, plain.dimensions, 2) / plain.dimensions)
    turns = original * frequencies / (2 * math.pi)
    kept = np.interp(turns, (slow, fast), (0, 1))
    return 1 / (kept + (1 - kept) / section.number("factor"))
