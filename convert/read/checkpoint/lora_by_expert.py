"""LoRA factors whose first axis is the experts, as Tinker, SGLang and Megatron Bridge have them.

Where that axis has a length of 1, all experts share the factor.
"""

import re
from collections.abc import Callable, Mapping

from ....report import InputError, NeedsOptionError
from ....storage.tensor import LazyTensor
from .lora_config import NAME_THE_BASE
from .stacked import PARTS

_PROJECTIONS = {
    **PARTS,
    **dict.fromkeys(("gate_proj", "w1"), ("gate_proj",)),
    **dict.fromkeys(("up_proj", "w3"), ("up_proj",)),
    "w2": ("down_proj",),
}
_FACTOR = re.compile(rf"(.*\.experts)\.({'|'.join(_PROJECTIONS)})(\.lora_[AB]\.weight)")


def split_factors(
    parts: dict[str, LazyTensor], base: Mapping[str, LazyTensor], target: Callable[[str], str]
) -> dict[str, str]:
    """Replace each such factor in `parts` by a matrix for each expert and projection.

    `target` gives a module's name in the base. Returns the name that each new module was saved as.
    """
    saved_as = {}
    for match in [m for m in map(_FACTOR.fullmatch, parts) if m and len(parts[m[0]].shape) == 3]:
        (experts, saved, ending), factor = match.groups(), parts.pop(match[0])
        projections, total = _PROJECTIONS[saved], 0
        while f"{target(experts)}.{total}.down_proj.weight" in base:
            total += 1
        # Fused projections share their A, and each has its own rows of B.
        pieces = len(projections) if "lora_B" in ending else 1
        count, height = factor.shape[0], factor.shape[1] // pieces
        if not total or count not in (1, total) or factor.shape[1] % pieces:
            raise NeedsOptionError(f"{factor.origin} is not for {total} experts.", NAME_THE_BASE)
        bands = [factor.band(n * height, height) for n in range(count * pieces)]
        for expert in range(total):
            for index, projection in enumerate(projections):
                module = f"{experts}.{expert}.{projection}"
                if module + ending in parts:
                    raise InputError(f"{factor.origin} is a second factor for {module}.")
                parts[module + ending] = bands[expert % count * pieces + index % pieces]
                saved_as[module] = f"{experts}.{saved}"
    return saved_as
