"""LoRA on stacked experts, where one pair of factors holds the updates of a whole layer's experts.

A's rows are one expert's after another. PEFT interleaves the experts in B's columns, and Unsloth
before 2026.9.6 grouped them as in A. The shapes are the same, so only the config tells which.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count

from ...report import InputError, NeedsOptionError, UnsupportedError, excerpt
from ...storage.tensor import LazyTensor
from .config import Config
from .lora_config import MERGE_WITH_PEFT
from .lora_update import LoraUpdate
from .stacked import PARTS

_LAYOUT, _DETAIL = "lora_B_layout", "unsloth_fused_expert_lora"
_INTERLEAVED, _GROUPED = "rank_major", "grouped_by_expert"
_SET_LAYOUT = (
    f'Set {_LAYOUT} to "{_INTERLEAVED}" if it was trained in PEFT\'s order, or to "{_GROUPED}".'
)
# Unsloth trained these with code of its own before it recorded the layout. The list cannot grow.
_GROUPED_BY_OLD_UNSLOTH = ("glm4_moe", "glm4_moe_lite")
_FIRST_UNTRANSPOSED_PEFT = (0, 19, 1)


def find_parameter(
    a: LazyTensor, b: LazyTensor, base: Mapping[str, LazyTensor], experts: str, config: Config
) -> tuple[str, bool]:
    """Which stacked parameter the factors adapt, and whether their product is its transpose.

    PEFT saves neither. The shapes show both, unless the matrix is square.
    """
    down = base.get(f"{experts}.0.down_proj.weight")
    outer, inner = down.shape if down and len(down.shape) == 2 else (0, 0)
    parameters = {(2 * inner, outer): "gate_up_proj", (outer, inner): "down_proj"}
    shape, flipped = (b.shape[0], a.shape[1]), (a.shape[1], b.shape[0])
    transposed = shape not in parameters
    if transposed and flipped not in parameters:
        cause = f"{a.origin} is for another model's experts."
        raise NeedsOptionError(cause, "Name the model that it was trained on with --base.")
    version = tuple(map(int, re.findall(r"\d{1,9}", str(config.get("peft_version")))[:3]))
    if shape == flipped and version < _FIRST_UNTRANSPOSED_PEFT:
        cause = f"{a.origin} is from an older PEFT, which may have saved it transposed."
        raise UnsupportedError(cause, MERGE_WITH_PEFT)
    return parameters[flipped if transposed else shape], transposed


def is_grouped(config: Config, parameter: str, model_type: object) -> bool:
    """True if each expert's columns of B are side by side, and False if they are interleaved."""
    origin = config.section("auto_mapping")
    # Unsloth also records the layout in auto_mapping, in case its later edit of the file fails.
    layouts = _stated_layouts(config, parameter) or _stated_layouts(origin, parameter)
    if len(layouts) > 1:
        cause = f"{config.where} gives {parameter} two different values of {_LAYOUT}."
        raise InputError(cause, "Keep only the one that it was trained with.")
    if layouts:
        return layouts == {_GROUPED}
    is_old_unsloth = bool(origin.get("unsloth_fixed") or config.get("unsloth_fixed"))
    if is_old_unsloth and model_type not in _GROUPED_BY_OLD_UNSLOTH:
        raise UnsupportedError(
            f"{config.where} is from Unsloth and has no {_LAYOUT}, so the order of the experts in "
            f"lora_B is unknown for a model of type {excerpt(model_type)}.",
            _SET_LAYOUT,
        )
    return is_old_unsloth


def _stated_layouts(record: Config, parameter: str) -> set[str]:
    detail = record.section(_DETAIL)
    if detail.get("lora_A_layout", _GROUPED) != _GROUPED:
        raise detail.unsupported("lora_A_layout", f"only {_GROUPED} is known")
    places = (record, detail, detail.section("parameters").section(parameter))
    for place in places:
        if place.get(_LAYOUT) not in (None, _INTERLEAVED, _GROUPED):
            raise place.unsupported(_LAYOUT, f"only {_INTERLEAVED} and {_GROUPED} are known")
    return {place.get(_LAYOUT) for place in places} - {None}


def split_by_expert(
    update: LoraUpdate, base: Mapping[str, LazyTensor], experts: str, parameter: str, grouped: bool
) -> Iterator[tuple[str, LoraUpdate]]:
    """Yields the update of each matrix of each expert, with the name of its weight."""
    total = next(n for n in count() if f"{experts}.{n}.down_proj.weight" not in base)
    rank, remainder = divmod(update.a.shape[0], total)
    if remainder:
        raise NeedsOptionError(f"{update.a.origin} is not for {total} experts.", "Check --base.")
    parts = PARTS[parameter]
    height = (update.a.shape[1] if update.transposed else update.b.shape[0]) // len(parts)
    for expert in range(total):
        ranks = slice(expert * rank, (expert + 1) * rank) if grouped else slice(expert, None, total)
        a, b = update.a.band(expert * rank, rank), _columns(update.b, ranks)
        for index, part in enumerate(parts):
            first = index * height
            if update.transposed:
                own = replace(update, a=_columns(a, slice(first, first + height)), b=b)
            else:
                own = replace(update, a=a, b=b.band(first, height))
            yield f"{experts}.{expert}.{part}.weight", own


def _columns(matrix: LazyTensor, columns: slice) -> LazyTensor:
    shape = (matrix.shape[0], len(range(matrix.shape[1])[columns]))
    return replace(matrix, shape=shape, read=lambda *rows: matrix.read(*rows)[:, columns])
