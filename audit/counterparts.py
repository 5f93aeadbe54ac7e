"""Pair a GGUF's tensors with its checkpoint's, though another converter has laid them out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..model.fusing import parts_of
from ..model.inferred import idle_tensors
from ..model.model_file import ModelFile
from ..model.scales import with_scales_applied
from ..storage.tensor import LazyTensor

# A cache's scales are no weights. attn_kv_b, where a file has it whole, is two of ours transposed.
_NOT_COMPARED = (".k_scale", ".v_scale", ".attn_kv_b.weight")


def comparable_tensors(model: ModelFile) -> dict[str, LazyTensor]:
    """Return the weights that the model computes with, multiplied by their scales."""
    idle, tensors = idle_tensors(model), with_scales_applied(model.lazy_tensors())
    return {n: t for n, t in tensors.items() if n not in idle and not n.endswith(_NOT_COMPARED)}


def fused_like(
    ours: Mapping[str, LazyTensor], theirs: Mapping[str, LazyTensor]
) -> dict[str, LazyTensor]:
    """Return the checkpoint's tensors, and a fused one for each that only the GGUF has fused."""
    wanted = {name: parts_of(name) for name in ours if name not in theirs}
    return dict(theirs) | {
        name: _fused([theirs[part] for part in parts])
        for name, parts in wanted.items()
        if parts and all(part in theirs for part in parts)
    }


def _fused(parts: Sequence[LazyTensor]) -> LazyTensor:
    """Join biases end to end, and matrices row after row within each expert."""
    first = parts[0]
    if len(first.shape) == 1:
        joined = first.derive(lambda *_: np.concatenate([part.whole() for part in parts])[None])
        return replace(joined, shape=(sum(part.weights for part in parts),))
    places = [(part, row) for part in parts for row in range(part.shape[-2])]

    def read_row(index: int) -> np.ndarray:
        expert, (part, row) = index // len(places), places[index % len(places)]
        start = expert * part.shape[-2] + row
        return part.read_float32(start, start + 1)

    joined = first.derive(lambda start, stop: np.vstack([*map(read_row, range(start, stop))]))
    return replace(joined, shape=(*first.shape[:-2], len(places), first.shape[-1]))
