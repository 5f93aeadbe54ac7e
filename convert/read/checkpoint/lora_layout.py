"""Tell how the experts are laid out in the columns of a stacked LoRA's B.

PEFT interleaves them, and Unsloth before 2026.9.6 kept each expert's columns together. The shapes
are the same, so only the config or the values tell which.
"""

from collections.abc import Sequence

import numpy as np

from ....report import InputError, NeedsOptionError
from ....storage.tensor import LazyTensor
from .config import Config

_LAYOUT, _DETAIL = "lora_B_layout", "unsloth_fused_expert_lora"
_INTERLEAVED, _GROUPED = "rank_major", "grouped_by_expert"
# Unsloth trained these with code of its own before it recorded the layout. The list cannot grow.
_GROUPED_BY_OLD_UNSLOTH = ("glm4_moe", "glm4_moe_lite")
_SAMPLED_LAYERS, _SAMPLED_ROWS = 8, 512
# One layout's columns must be so many times as alike as the other's, by so many standard errors.
_LEAST_RATIO, _LEAST_ERRORS, _LEAST_PAIRS = 1.5, 5, 16


def is_grouped(
    config: Config, parameter: str, model_type: object, factors: Sequence[LazyTensor], experts: int
) -> bool:
    """True if each expert's columns are side by side. `factors` are the B of each layer."""
    origin = config.section("auto_mapping")
    # Unsloth also records the layout in auto_mapping, in case its later edit of the file fails.
    layouts = _stated_layouts(config, parameter) or _stated_layouts(origin, parameter)
    if len(layouts) > 1:
        cause = f"{config.where} gives {parameter} two different values of {_LAYOUT}."
        raise InputError(cause, "Keep only the one that it was trained with.")
    if layouts:
        return layouts == {_GROUPED}
    if experts == 1 or all(b.shape[1] == experts for b in factors):  # the two layouts are one
        return False
    layouts = _shown_layouts(factors, experts)
    is_old_unsloth = origin.get("unsloth_fixed") or config.get("unsloth_fixed")
    if is_old_unsloth and model_type in _GROUPED_BY_OLD_UNSLOTH:
        layouts.add(_GROUPED)
    if len(layouts) != 1:
        raise NeedsOptionError(
            f"{config.where} has no {_LAYOUT}, and the weights do not settle the order of the "
            f"experts in the lora_B of {parameter}.",
            f'Set {_LAYOUT} there to "{_GROUPED}" if Unsloth before 2026.9.6 trained it, and '
            f'otherwise to "{_INTERLEAVED}".',
        )
    return layouts == {_GROUPED}


def _stated_layouts(record: Config, parameter: str) -> set[str]:
    detail = record.section(_DETAIL)
    if detail.get("lora_A_layout", _GROUPED) != _GROUPED:
        raise detail.unsupported("lora_A_layout", f"only {_GROUPED} is known")
    places = (record, detail, detail.section("parameters").section(parameter))
    for place in places:
        if place.get(_LAYOUT) not in (None, _INTERLEAVED, _GROUPED):
            raise place.unsupported(_LAYOUT, f"only {_INTERLEAVED} and {_GROUPED} are known")
    return {place.get(_LAYOUT) for place in places} - {None}


def _shown_layouts(factors: Sequence[LazyTensor], experts: int) -> set[str]:
    """The layout that the values clearly show, if any.

    B starts at zero, and one expert's columns are sums of the same tokens' gradients. So they are
    more alike than the columns of two experts.
    """
    sampled = factors[:: -(-len(factors) // _SAMPLED_LAYERS)]
    by_layer = [_likeness(b.read_float32(0, min(b.rows, _SAMPLED_ROWS)), experts) for b in sampled]
    grouped, interleaved = map(np.concatenate, zip(*by_layer, strict=True))
    if min(len(grouped), len(interleaved)) < _LEAST_PAIRS:
        return set()
    error = np.sqrt(sum(pairs.var() / len(pairs) for pairs in (grouped, interleaved)))
    low, high = sorted([grouped.mean(), interleaved.mean()])
    if not (high > _LEAST_RATIO * low and high - low > _LEAST_ERRORS * error):
        return set()
    return {_GROUPED if grouped.mean() == high else _INTERLEAVED}


def _likeness(b: np.ndarray, experts: int) -> list[np.ndarray]:
    """For each layout, the squared cosines of the columns that only it puts in one expert."""
    lengths, columns = np.linalg.norm(b, axis=0), np.arange(b.shape[1])
    directions = (b / np.where(lengths > 0, lengths, 1)).T
    owners = columns // (len(columns) // experts), columns % experts
    result = []
    for owner, rival in (owners, owners[::-1]):
        own = np.argsort(owner, kind="stable").reshape(experts, -1)
        cosines = directions[own] @ directions[own].swapaxes(1, 2)
        telling = np.triu(rival[own][:, :, None] != rival[own][:, None, :])
        is_trained = lengths[own] > 0  # an expert that no token reached is still zero
        result.append(cosines[telling & is_trained[:, :, None] & is_trained[:, None, :]] ** 2)
    return result
