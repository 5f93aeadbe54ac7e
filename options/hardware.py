"""Where a model's weights and cache go. The options mean what llama.cpp's flags mean."""

import re
from collections.abc import Sequence
from typing import Any, Literal, get_args

from ..report import OptionError, excerpt
from .checks import require_between, require_one_of
from .declare import option, option_group, repeated, switch
from .rpc import worker_addresses
from .wording import Wording

BATCH_SIZE = 512
_LARGE_BATCHES = (2048, 4096)
EXPERTS = r"\.ffn_(gate|up|down|gate_up)_(ch)?exps"
SplitMode = Literal["none", "layer", "row", "tensor"]
CacheType = Literal["f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"]
SPLIT_MODES, CACHE_TYPES = get_args(SplitMode), get_args(CacheType)
MAX_LAYERS = 512  # llama.cpp's own limit
_MAX_BATCH = 1 << 16
_MAX_OVERRIDES = 1024
_MAX_PATTERN = 4096  # C++'s regular expressions recurse on each character
_SWITCH = {"on": True, "off": False, "auto": None}


def _parse_switch(text: str) -> bool | None:
    if text.lower() not in _SWITCH:
        raise OptionError(f"--flash-attn must be on, off or auto, and is {excerpt(text)}.")
    return _SWITCH[text.lower()]


def _parse_overrides(texts: Sequence[str]) -> list[str]:
    """Split the values of -ot at each comma after a device, since a pattern may hold one too."""
    one = re.compile(r"(.+?=[^,=]+|.+)(?:,|$)", re.DOTALL)
    return [each for text in texts for each in one.findall(text) or [text]]


def _parse_shares(text: str) -> list[float]:
    try:
        return [float(share) for share in re.split("[,/]", text)]
    except ValueError:
        raise OptionError(
            f"--tensor-split takes numbers, such as 3,1, and got {excerpt(text)}."
        ) from None


@option_group
class Hardware:
    """Which device holds each weight, the cache's types, and the batch sizes."""

    require_gpu: bool = switch("--require-gpu", "Fail rather than run on the CPU alone.")
    cpu_moe: bool = switch("-cmoe --cpu-moe", "Keep all routed experts on the CPU.")
    n_cpu_moe: int | None = option(
        "-ncmoe --n-cpu-moe N", "Keep the routed experts of the first N layers on the CPU."
    )
    override_tensors: Sequence[str] = repeated(
        "-ot --override-tensor REGEX=DEVICE",
        "Put the matching tensors on that device, such as CPU or CUDA0. The first match wins.",
        parse=_parse_overrides,
    )
    tensor_split: Sequence[float] = option(
        "-ts --tensor-split N,N", "Each GPU's share of the model.", default=(), parse=_parse_shares
    )
    split_mode: SplitMode = option(
        "-sm --split-mode MODE",
        f"How GPUs share the model: {', '.join(SPLIT_MODES)}. CUDA has no row.",
        default="layer",
    )
    rpc: Sequence[str] = repeated(
        "--rpc HOST:PORT,...", "Also place layers on these machines, which run `glmtool worker`."
    )
    flash_attention: bool | None = option(
        "-fa --flash-attn on|off|auto",
        "Flash attention.",
        parse=_parse_switch,
        typed_default="auto",
    )
    """None turns it on wherever the device has it."""
    cache_type_k: CacheType = option(
        "-ctk --cache-type-k TYPE",
        f"The type of cached keys: {', '.join(CACHE_TYPES)}.",
        default="f16",
    )
    cache_type_v: CacheType = option(
        "-ctv --cache-type-v TYPE", "The type of cached values.", default="f16"
    )
    batch_size: int | None = option(
        "-b --batch-size N",
        "Prompt tokens in a step. Default: as -ub, or 4 times that on several GPUs.",
    )
    ubatch_size: int | None = option(
        "-ub --ubatch-size N",
        "Tokens that are computed at once. Default: 512, or up to 4096 if experts leave the GPU.",
    )
    moe_cache_mib: int = option(
        "--moe-cache-mib N", "Cache this many MiB of the CPU's experts on the GPU.", default=0
    )
    moe_cache_cpu_share: float = option(
        "--moe-cache-cpu-share F",
        "The share of that cache's misses that the CPU computes.",
        default=0.0,
    )
    prefer_cached_experts: bool = switch(
        "--prefer-cached-experts",
        "With experts on the disk, favour those in memory. Faster, and changes the output.",
    )
    mmap: bool = switch(
        "--no-mmap", "Read the weights into memory instead of mapping them.", default=True
    )
    mlock: bool = switch("--mlock", "Keep the weights out of swap.")
    repack: bool = switch(
        "--no-repack",
        "Never copy weights into the CPU's faster layout. Saves memory.",
        default=True,
    )
    """Even if True, weights stay mapped when their copies would not fit in memory."""

    def __post_init__(self) -> None:
        with _WORDING.errors():
            self._check()

    def _check(self) -> None:
        require_one_of("--split-mode", self.split_mode, SPLIT_MODES)
        require_one_of("-ctk", self.cache_type_k, CACHE_TYPES)
        require_one_of("-ctv", self.cache_type_v, CACHE_TYPES)
        require_between("--n-cpu-moe", self.n_cpu_moe, 0, 1 << 20)
        require_between("-b", self.batch_size, 1, _MAX_BATCH)
        require_between("-ub", self.ubatch_size, 1, _MAX_BATCH)
        object.__setattr__(self, "rpc", tuple(map(str, worker_addresses(self.rpc))))
        if self.rpc and self.split_mode.lower() in ("row", "tensor"):
            raise OptionError("--rpc gives workers whole layers.", "Leave out --split-mode.")
        require_between("--moe-cache-mib", self.moe_cache_mib, 0, 1 << 30)
        require_between("--moe-cache-cpu-share", self.moe_cache_cpu_share, 0, 1)
        if self.rpc and self.moe_cache_mib:
            raise OptionError("--moe-cache-mib would send experts to workers.", "Leave one out.")
        shares = self.tensor_split
        if shares and not (min(shares) >= 0 and 0 < sum(shares) < 1e30):
            raise OptionError("--tensor-split needs shares that are 0 or more, and not all 0.")
        if self.flash_attention is False and "q" in self.cache_type_v.lower():
            raise OptionError(f"-ctv {self.cache_type_v} needs flash attention.", "Leave it on.")
        if isinstance(self.override_tensors, str) or len(self.override_tensors) > _MAX_OVERRIDES:
            raise OptionError(f"-ot takes a list of at most {_MAX_OVERRIDES:,} overrides.")
        for override in self.override_tensors:
            read_override(override)

    def ubatch_choices(self, context: int) -> list[int]:
        """Return the larger values that -ub may take, ascending, if the user has not given it."""
        most = 0 if self.ubatch_size else min(self.batch_size or context, context)
        return [size for size in _LARGE_BATCHES if size <= most]

    @property
    def may_leave_on_disk(self) -> bool:
        """False if the user asked for all the weights to be in memory."""
        return self.mmap and not self.mlock

    @property
    def buffer_settings(self) -> dict[str, Any]:
        """The fields that change a buffer's size, and not just which device holds it."""
        names = ("flash_attention", "cache_type_k", "cache_type_v", "batch_size", "ubatch_size")
        return {name: getattr(self, name) for name in (*names, "repack")}

    @property
    def places_weights(self) -> bool:
        """True if the user said where some weights go, which turns automatic placement off."""
        moves_experts = self.cpu_moe or self.n_cpu_moe is not None
        splits = bool(self.tensor_split) or self.split_mode.lower() in ("row", "tensor")
        return moves_experts or splits or bool(self.override_tensors)

    @property
    def overrides(self) -> list[tuple[str, str]]:
        """Each pattern of tensor names, with the device that its tensors go to."""
        layers = range(min(self.n_cpu_moe or 0, MAX_LAYERS))
        first_layers = [rf"^blk\.({'|'.join(map(str, layers))}){EXPERTS}"] if layers else []
        experts = [EXPERTS] if self.cpu_moe else first_layers
        return [*map(read_override, self.override_tensors), *((each, "CPU") for each in experts)]


def read_override(text: str) -> tuple[str, str]:
    """Split a value of -ot into its pattern and its device."""
    pattern, _, device = text.rpartition("=")
    if not (pattern and device):
        raise OptionError(f"-ot takes REGEX=DEVICE, such as exps=CPU, and got {excerpt(text)}.")
    if len(pattern) > _MAX_PATTERN:
        raise OptionError(f"A pattern of -ot may have at most {_MAX_PATTERN:,} characters.")
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise OptionError(f"-ot {excerpt(pattern)} is no regular expression: {error}.") from None
    return pattern, device


_WORDING = Wording(Hardware.__annotations__, Hardware)
DEFAULT_HARDWARE = Hardware()
