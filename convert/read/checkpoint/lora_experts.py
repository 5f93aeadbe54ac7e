"""LoRA on stacked experts, where one pair of factors holds the updates of a whole layer's experts.

A's rows are one expert's after another. lora_layout.py tells the order of B's columns.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count

from ....report import NeedsOptionError, UnsupportedError
from ....storage.tensor import LazyTensor
from .config import Config
from .lora_config import MERGE_WITH_PEFT, NAME_THE_BASE
from .lora_update import LoraUpdate
from .stacked import PARTS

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
        raise NeedsOptionError(f"{a.origin} is for another model's experts.", NAME_THE_BASE)
    version = tuple(map(int, re.findall(r"\d{1,9}", str(config.get("peft_version")))[:3]))
    if shape == flipped and version < _FIRST_UNTRANSPOSED_PEFT:
        cause = f"{a.origin} is from an older PEFT, which may have saved it transposed."
        raise UnsupportedError(cause, MERGE_WITH_PEFT)
    return parameters[flipped if transposed else shape], transposed


def count_experts(a: LazyTensor, base: Mapping[str, LazyTensor], experts: str) -> int:
    """Count the base's experts in one layer. The factor must have the same rank for each."""
    total = next(n for n in count() if f"{experts}.{n}.down_proj.weight" not in base)
    if a.shape[0] % total:
        raise NeedsOptionError(f"{a.origin} is not for {total} experts.", "Check --base.")
    return total


def split_by_expert(
    update: LoraUpdate, base: Mapping[str, LazyTensor], experts: str, parameter: str, grouped: bool
) -> Iterator[tuple[str, LoraUpdate]]:
    """Yields the update of each matrix of each expert, with the name of its weight."""
    total = count_experts(update.a, base, experts)
    rank, parts = update.rank // total, PARTS[parameter]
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
