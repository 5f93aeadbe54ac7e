"""Apply the scales that a GGUF stores beside its weights, as it does for F8_E4M3 and NVFP4."""

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from ..storage.tensor import LazyTensor, PackedRows


def with_scales_applied(
    tensors: Mapping[str, LazyTensor], wanted: Callable[[LazyTensor], bool] = lambda tensor: True
) -> dict[str, LazyTensor]:
    """Multiply the wanted weights by their scales, and leave out those and their inputs' scales.

    A scaled weight is read as F32. Its `precision` is still the type that it was stored in.
    """
    applied = dict(tensors)
    for name, weight in tensors.items():
        stem = name.removesuffix(".weight")
        if stem == name or len(weight.shape) < 2 or not wanted(weight):
            continue
        applied.pop(f"{stem}.input_scale", None)
        scale = tensors.get(f"{stem}.scale")
        if scale and scale.shape == (weight.rows // weight.shape[-2],):  # one for each expert
            applied[name] = _scaled(weight, applied.pop(f"{stem}.scale"))
    return applied


def _scaled(weight: LazyTensor, scale: LazyTensor) -> LazyTensor:
    scales = cache(scale.whole)

    def factors(start: int, stop: int) -> np.ndarray:
        return scales()[np.arange(start, stop) // weight.shape[-2], None]

    def read(start: int, stop: int) -> np.ndarray:
        return weight.read_float32(start, stop) * factors(start, stop)

    return weight.derive(PackedRows(read, {weight.type: weight.read}, factors=factors), scale)
