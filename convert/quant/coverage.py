"""Match an importance matrix with a model's tensors, before anything is quantised."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...report import GlmtoolError
from ..checkpoint.tensor import LazyTensor
from .imatrix import Imatrix, Importance

EMBEDDINGS = ("token_embd.weight", "per_layer_token_embd.weight")
OUTPUT = "output.weight"


@dataclass(frozen=True)
class Coverage:
    importance: dict[str, Importance] = field(default_factory=dict)
    """Empty if there is no importance matrix."""
    with_unused_experts: frozenset[str] = frozenset()


def match_imatrix(imatrix: Imatrix, tensors: Mapping[str, LazyTensor]) -> Coverage:
    importance, with_unused = {}, set()
    for name, entry in imatrix.tensors.items():
        if (tensor := tensors.get(name)) is None or len(tensor.shape) < 2:
            continue
        wanted = tensor.weights // tensor.shape[-2]
        if entry.size == wanted and len(entry.counts) in (1, wanted // tensor.shape[-1]):
            importance[name] = entry
            if entry.unused_matrices(tensor.shape[-1]):
                with_unused.add(name)
        elif name not in EMBEDDINGS:  # it is looked up, not multiplied, so it can do without
            raise GlmtoolError(
                f"{imatrix.path} was made for another model: it has {entry.size:,} values for "
                f"{name}, which needs {wanted:,}."
            )
    if not importance:
        raise GlmtoolError(f"{imatrix.path} was made for another model: no tensor's name matches.")
    return Coverage(importance, frozenset(with_unused))
