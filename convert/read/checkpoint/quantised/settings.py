"""Read how a checkpoint was quantised, and refuse by name a format that cannot be decoded."""

from dataclasses import dataclass
from typing import NamedTuple

from .....report import UnsupportedError, excerpt
from .....storage.source import Source
from ..config import Config
from .optional_parts import ANY_LINEAR, GROUP_INDEX, REGEX, ZERO_POINTS, PartsOfTarget

BlockSize = tuple[int, int]

USE_ANOTHER = (
    "Use the model's 16-bit checkpoint, or one in FP8, NVFP4, GPTQ or compressed-tensors' integers."
)
_MODELOPT_FILE, _GPTQ_FILE = "hf_quant_config.json", "quantize_config.json"
_MX_BLOCK = (1, 32)
_MODELOPT_BLOCKS = ((128, 128), _MX_BLOCK)
_MODELOPT_ALGORITHMS = (
    *("NVFP4", "W4A16_NVFP4", "W4A8_NVFP4_FP8", "W8A16", "MIXED_PRECISION"),
    *("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "MXFP8"),
)
_COMPRESSED_FORMATS = (
    *("float-quantized", "int-quantized", "naive-quantized", "pack-quantized"),
    *("nvfp4-pack-quantized", "mxfp8-quantized", "mixed-precision"),
)
_GPTQ_BITS = (2, 3, 4, 8)
_REORDERING = ("group", "dynamic", "true")  # with any other actorder, the columns are put back
_USUAL_NAMES = {"awq": "AWQ", "auto-round": "AutoRound", "exl2": "EXL2", "exl3": "EXL3"}


class IntegerScheme(NamedTuple):
    """One of the ways in which a checkpoint's matrices are quantised to integers."""

    bits: int
    group: int | None
    """How many of a row's weights share a scale. None if all do."""


class GptqSettings(NamedTuple):
    """What a GPTQ checkpoint's config says of all of its matrices."""

    has_lowered_zeros: bool
    """True for the first version of the format, which stores each zero point less one."""
    is_symmetric: bool
    has_act_order: bool
    """True if the weights that share a scale may lie anywhere in their row."""


@dataclass(frozen=True, kw_only=True)
class Quantisation:
    """What is needed to decode a checkpoint, besides its tensors."""

    blocks: tuple[BlockSize, ...] = ()
    """The sizes of the blocks that may share a scale."""
    integers: tuple[IntegerScheme, ...] = ()
    gptq: GptqSettings | None = None
    targets: tuple[PartsOfTarget, ...] = ()
    """In the order in which the format's library tries them."""


def read_quantisation(config: Config, source: Source) -> Quantisation:
    """Read a checkpoint's quantisation from its config, or from the file that its tool wrote."""
    settings = config.section("quantization_config")
    method = settings.get("quant_method")
    if config.get("quantization") and not method:
        raise refusal(config.where, "MLX's format")
    if config.get("quantization_bit"):
        raise refusal(config.where, "ChatGLM's own format")
    if method in ("modelopt", "modelopt_mixed") or (not method and source.has(_MODELOPT_FILE)):
        return _modelopt(settings, Config.read(source, _MODELOPT_FILE).section("quantization"))
    if not settings.values and source.has(_GPTQ_FILE):
        settings = Config.read(source, _GPTQ_FILE)
        method = settings.get("quant_method", "gptq")
    match method:
        case None if not settings.values:
            return Quantisation()
        case "fp8" | "fbgemm_fp8" | "mxfp8":
            return Quantisation(blocks=(*_block(settings, "weight_block_size"), _MX_BLOCK))
        case "compressed-tensors":
            return _compressed_tensors(settings)
        case "gptq":
            return _gptq(settings)
    raise refusal(settings.where, _format_name(settings))


def refusal(where: str, format_name: str) -> UnsupportedError:
    """Return the error for weights in a format that cannot be decoded."""
    cause = f"{where} is for weights in {format_name}, which cannot be converted."
    return UnsupportedError(cause, USE_ANOTHER)


def _format_name(settings: Config) -> str:
    method = settings.get("quant_method")
    if method == "bitsandbytes" or settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes' format"
    if method is None:
        return "a quantised format that it does not name"
    usual = _USUAL_NAMES.get(str(method))
    return f"{usual}'s format" if usual else f"the format {excerpt(method)}"


def _block(settings: Config, key: str) -> tuple[BlockSize, ...]:
    match settings.get(key):
        case None:
            return ()
        case [int(height), int(width)] if 0 < min(height, width) <= max(height, width) < 1 << 31:
            return ((height, width),)
        case _:
            raise settings.invalid(key, "two positive numbers")


def _group_size(settings: Config) -> int | None:
    return None if settings.get("group_size", -1) == -1 else settings.integer("group_size")


def _sections(parent: Config, key: str) -> list[Config]:
    """The objects inside an object."""
    section = parent.section(key)
    return [section.section(name) for name in section.values]


def _modelopt(*records: Config) -> Quantisation:
    for record in records:
        for each in (record, *_sections(record, "quantized_layers")):
            if (algorithm := each.get("quant_algo")) not in (None, *_MODELOPT_ALGORITHMS):
                raise refusal(each.where, f"ModelOpt's {excerpt(algorithm)}")
    return Quantisation(blocks=_MODELOPT_BLOCKS)


def _compressed_tensors(settings: Config) -> Quantisation:
    groups = _sections(settings, "config_groups")
    formats = [settings.get("format"), *filter(None, (group.get("format") for group in groups))]
    sparse = settings.section("sparsity_config").get("format", "dense")
    for name in (*formats, *[sparse] * (sparse != "dense")):
        if name not in _COMPRESSED_FORMATS:
            raise refusal(settings.where, f"compressed-tensors' format {excerpt(name)}")
    if any(
        map(_acts_at_run_time, _sections(settings.section("transform_config"), "config_groups"))
    ):
        raise refusal(settings.where, "a form that needs its activations to be rotated")
    blocks, integers, targets = [], [], []
    for scheme in groups:
        group = _group_size(weights := scheme.section("weights"))
        blocks += [*_block(weights, "block_structure"), *([(1, group)] if group else [])]
        parts = _optional_parts(weights)
        if weights.values and weights.get("type", "int") == "int":
            integers.append(IntegerScheme(weights.integer("num_bits", 8, most=8), group))
            targets += (PartsOfTarget(target, parts) for target in _targets(scheme))
        elif parts:
            raise refusal(weights.where, "floats with zero points or act-order")
    targets.sort(key=lambda each: (each.target.startswith(REGEX), each.target))
    return Quantisation(
        blocks=tuple(blocks), integers=tuple(dict.fromkeys(integers)), targets=tuple(targets)
    )


def _optional_parts(weights: Config) -> frozenset[str]:
    is_reordered = _group_size(weights) and str(weights.get("actorder")).lower() in _REORDERING
    has = {ZERO_POINTS: not weights.flag("symmetric", True), GROUP_INDEX: is_reordered}
    return frozenset(filter(has.get, has))


def _targets(scheme: Config) -> list[str]:
    targets = scheme.get("targets", [ANY_LINEAR])
    if not isinstance(targets, list) or not all(isinstance(each, str) for each in targets):
        raise scheme.invalid("targets", "a list of texts")
    return targets


def _acts_at_run_time(transform: Config) -> bool:
    """True unless it is all part of the weights. llama.cpp would leave out the rest."""
    uses = transform.get("apply", [])
    if not isinstance(uses, list) or not all(isinstance(use, dict) for use in uses):
        raise transform.invalid("apply", "a list of objects")
    return any(use.get("location") not in ("weight_input", "weight_output") for use in uses)


def _gptq(settings: Config) -> Quantisation:
    layout = settings.get("checkpoint_format", settings.get("format", "gptq"))
    layout = "marlin" if settings.get("is_marlin_format") else layout
    if layout not in ("gptq", "gptq_v2"):
        raise refusal(settings.where, f"GPTQ's layout {excerpt(layout)}")
    for key in filter(settings.get, ("rotation", "adapter")):
        raise refusal(settings.where, f"GPTQ with the {key} {excerpt(settings.get(key))}")
    # `dynamic` gives some modules settings of their own.
    by_target = {
        REGEX + pattern.removeprefix("+:"): settings.with_values(values)
        for pattern, values in settings.section("dynamic").values.items()
        if type(values) is dict and not pattern.startswith("-:")  # those are not quantised
    } | {ANY_LINEAR: settings}
    everywhere = [settings, *by_target.values()]
    schemes = [
        IntegerScheme(each.integer("bits", most=8), _group_size(each)) for each in everywhere
    ]
    for bits in {scheme.bits for scheme in schemes} - {*_GPTQ_BITS}:
        raise refusal(settings.where, f"GPTQ of {bits} bits")
    gptq = GptqSettings(
        has_lowered_zeros=layout == "gptq",
        is_symmetric=all(each.flag("sym", False) for each in everywhere),
        has_act_order=any(_has_act_order(each, default=True) for each in everywhere),
    )
    targets = tuple(PartsOfTarget(target, _gptq_parts(each)) for target, each in by_target.items())
    return Quantisation(integers=tuple(dict.fromkeys(schemes)), gptq=gptq, targets=targets)


def _gptq_parts(settings: Config) -> frozenset[str]:
    # The earliest checkpoints have neither desc_act nor g_idx. A single group needs no index.
    is_reordered = _has_act_order(settings, default=False) and _group_size(settings)
    return frozenset([GROUP_INDEX] if is_reordered else [])


def _has_act_order(settings: Config, *, default: bool) -> bool:
    return settings.flag("desc_act", default) and not settings.flag("static_groups", False)
