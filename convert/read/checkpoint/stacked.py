"""Split experts that were saved stacked, as transformers 5 holds them, into single matrices."""

from collections.abc import Mapping

from ....storage.tensor import LazyTensor

# A stacked parameter, and the matrices that each expert has in it, from the top down.
PARTS = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}
_MAX_EXPERTS = 4096


def unstack_experts(tensors: Mapping[str, LazyTensor]) -> dict[str, LazyTensor]:
    """Replace each stack of experts by one matrix for each expert and projection."""
    result = {}
    for name, tensor in tensors.items():
        module, _, parameter = name.rpartition(".")
        parts = PARTS.get(parameter) if module.endswith(".experts") else None
        match parts, tensor.shape:
            case tuple(), (count, rows, _) if count <= _MAX_EXPERTS and rows % len(parts) == 0:
                names = [f"{module}.{n}.{part}.weight" for n in range(count) for part in parts]
                height = rows // len(parts)
                result |= {each: tensor.band(n * height, height) for n, each in enumerate(names)}
            case _:
                result[name] = tensor
    return result
