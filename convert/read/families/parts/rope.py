"""Rotary position settings, as transformers 4 and 5 write them."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from gguf import Keys

from .....storage.gguf.header import Metadata, int32s
from ...checkpoint.config import Config

DEFAULT_BASE = 10000.0


@dataclass(frozen=True)
class Rope:
    """How many of a head's dimensions rotate, and at what frequencies."""

    dimensions: int
    base: float
    scaling: Metadata = field(default_factory=dict)
    extended_context: int = 0
    """The length that YaRN reaches, which configs often leave out of their own maximum."""
    divisors: np.ndarray | None = None
    """A divisor for each frequency, for a scaling that no GGUF key can express."""
    sections: tuple[int, ...] = ()
    """In a vision model: how many frequencies follow time, height and width."""

    def metadata(self) -> Metadata:
        keys = Keys.Rope
        metadata: Metadata = {keys.DIMENSION_COUNT: self.dimensions, keys.FREQ_BASE: self.base}
        if self.sections:
            metadata[keys.DIMENSION_SECTIONS] = int32s([*self.sections, 0])
        return metadata | self.scaling


def rope_section(config: Config) -> Config:
    """Return the rope settings, whether they are in rope_parameters or in rope_scaling."""
    newer = config.section("rope_parameters")
    if not config.get("rope_scaling"):
        return newer
    # Model cards tell users to add rope_scaling. The base in rope_parameters must still apply.
    kept = ("rope_theta", "partial_rotary_factor", "mrope_section")
    older = config.section("rope_scaling")
    return older.with_defaults({key: newer.get(key) for key in kept if newer.get(key)})


def read_rope(config: Config, head_size: int, context: int, kinds: tuple[str, ...]) -> Rope:
    """Read the rope's size, base and scaling.

    `kinds` names the scalings that llama.cpp applies to this architecture.
    """
    section = rope_section(config)
    base = section.number("rope_theta", config.number("rope_theta", DEFAULT_BASE))
    fraction = section.number("partial_rotary_factor", config.number("partial_rotary_factor", 1))
    dimensions = int(head_size * fraction) or 1  # the decoder refuses an odd number
    plain = Rope(dimensions, base, sections=_sections(config, section, dimensions))
    kind_key = "rope_type" if section.get("rope_type") else "type"
    kind = section.get(kind_key, "default")
    if kind == "default":
        return plain
    if kind not in kinds:
        raise section.unsupported(kind_key, "llama.cpp cannot apply that to this architecture")
    original_key = "original_max_position_embeddings"
    original = config.integer(original_key, section.integer(original_key, context))
    if kind == "yarn":
        return _yarn(plain, section, section.number("factor", context / original), original)
    if kind == "llama3":
        return replace(plain, divisors=_llama3_divisors(plain, section, original))
    return linear(plain, section.number("factor"))


def linear(plain: Rope, factor: float) -> Rope:
    """Return the rope with its positions divided by `factor`."""
    scaling: Metadata = {Keys.Rope.SCALING_TYPE: "linear", Keys.Rope.SCALING_FACTOR: factor}
    return replace(plain, scaling=scaling)


def _sections(config: Config, section: Config, dimensions: int) -> tuple[int, ...]:
    if not config.get("mrope_section"):  # a vision family's default
        return ()
    section = section.with_defaults({"mrope_section": config.get("mrope_section")})
    match section.get("mrope_section"):
        case [int(), int(), int()] as sizes if min(sizes) > 0 and 2 * sum(sizes) == dimensions:
            return tuple(sizes)
        case _:
            raise section.invalid("mrope_section", f"three numbers that sum to {dimensions // 2}")


def _yarn(plain: Rope, section: Config, factor: float, original: int) -> Rope:
    # GGUF has keys for the first two, but llama.cpp does not read them.
    section.require_each(beta_fast=32, beta_slow=1, truncate=True)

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
    return replace(plain, scaling=scaling, extended_context=min(int(original * factor), 2**31 - 1))


def _llama3_divisors(plain: Rope, section: Config, original: int) -> np.ndarray:
    """Slow frequencies are divided by the factor, fast ones kept, and those between blended."""
    slow, fast = section.number("low_freq_factor"), section.number("high_freq_factor")
    frequencies = plain.base ** -(np.arange(0, plain.dimensions, 2) / plain.dimensions)
    turns = original * frequencies / (2 * math.pi)
    kept = np.interp(turns, (slow, fast), (0, 1))
    return 1 / (kept + (1 - kept) / section.number("factor"))
