"""Where a model's weights and cache go. The options mean what llama.cpp's flags mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..report import GlmtoolError, excerpt

BATCH_SIZE = 512
EXPERTS = r"\.ffn_(gate|up|down|gate_up)_(ch)?exps"
SPLIT_MODES = ("none", "layer", "row", "tensor")
CACHE_TYPES = ("f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")
MAX_LAYERS = 512  # llama.cpp's own limit
_MAX_BATCH = 1 << 16
_MAX_OVERRIDES = 1024
_MAX_PATTERN = 4096  # C++'s regular expressions recurse on each character


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """docs/cuda.md has the flag that each field stands for."""

    require_gpu: bool = False
    cpu_moe: bool = False
    n_cpu_moe: int | None = None
    override_tensors: Sequence[str] = ()
    """Each is `REGEX=DEVICE`. The first that matches a tensor wins."""
    tensor_split: Sequence[float] = ()
    split_mode: str = "layer"
    flash_attention: bool | None = None
    """None: wherever the device has it."""
    cache_type_k: str = "f16"
    cache_type_v: str = "f16"
    batch_size: int | None = None
    ubatch_size: int = BATCH_SIZE
    mmap: bool = True
    mlock: bool = False

    def __post_init__(self) -> None:
        _require_one_of("--split-mode", self.split_mode, SPLIT_MODES)
        _require_one_of("-ctk", self.cache_type_k, CACHE_TYPES)
        _require_one_of("-ctv", self.cache_type_v, CACHE_TYPES)
        for flag, value, least, most in (
            ("--n-cpu-moe", self.n_cpu_moe, 0, 1 << 20),
            ("-b", self.batch_size, 1, _MAX_BATCH),
            ("-ub", self.ubatch_size, 1, _MAX_BATCH),
        ):
            if value is not None and not least <= value <= most:
                raise GlmtoolError(f"{flag} must be between {least} and {most:,}, and is {value}.")
        shares = self.tensor_split
        if shares and not (min(shares) >= 0 and 0 < sum(shares) < 1e30):
            raise GlmtoolError("--tensor-split needs shares that are 0 or more, and not all 0.")
        if self.flash_attention is False and "q" in self.cache_type_v.lower():
            raise GlmtoolError(f"-ctv {self.cache_type_v} needs flash attention. Leave it on.")
        if isinstance(self.override_tensors, str) or len(self.override_tensors) > _MAX_OVERRIDES:
            raise GlmtoolError(f"-ot takes a list of at most {_MAX_OVERRIDES:,} overrides.")
        for override in self.override_tensors:
            read_override(override)

    @property
    def places_weights(self) -> bool:
        """It says where some weights go, so nothing else should."""
        moves_experts = self.cpu_moe or self.n_cpu_moe is not None
        splits = bool(self.tensor_split) or self.split_mode.lower() in ("row", "tensor")
        return moves_experts or splits or bool(self.override_tensors)

    @property
    def overrides(self) -> list[tuple[str, str]]:
        """Patterns of tensors' names, each with its device."""
        layers = range(min(self.n_cpu_moe or 0, MAX_LAYERS))
        first_layers = [rf"^blk\.({'|'.join(map(str, layers))}){EXPERTS}"] if layers else []
        experts = [EXPERTS] if self.cpu_moe else first_layers
        return [*map(read_override, self.override_tensors), *((each, "CPU") for each in experts)]


def read_override(text: str) -> tuple[str, str]:
    pattern, _, device = text.rpartition("=")
    if not (pattern and device):
        raise GlmtoolError(f"-ot takes REGEX=DEVICE, such as exps=CPU, and got {excerpt(text)}.")
    if len(pattern) > _MAX_PATTERN:
        raise GlmtoolError(f"A pattern of -ot may have at most {_MAX_PATTERN:,} characters.")
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise GlmtoolError(f"-ot {excerpt(pattern)} is no regular expression: {error}.") from None
    return pattern, device


def _require_one_of(flag: str, value: str, choices: Sequence[str]) -> None:
    if value.lower() not in choices:
        raise GlmtoolError(f"{flag} must be one of {', '.join(choices)}, and is {excerpt(value)}.")


DEFAULT_HARDWARE = Hardware()
