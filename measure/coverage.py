"""Match an importance matrix with a model's tensors, before anything is quantised."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from ..model.fusing import fused_name, parts_of
from ..report import MismatchError
from ..storage.gguf.header import layer_of
from ..storage.tensor import LazyTensor
from .imatrix import MODEL, Imatrix, Importance

EMBEDDINGS = ("token_embd.weight", "per_layer_token_embd.weight")
OUTPUT = "output.weight"


@dataclass(frozen=True)
class Coverage:
    """The part of an importance matrix that applies to a model's tensors."""

    importance: dict[str, Importance] = field(default_factory=dict)
    """Empty if there is no importance matrix."""
    with_unused_experts: frozenset[str] = frozenset()
    will_be_calibrated: frozenset[str] = frozenset()
    """The tensors that will get their data later, from an imatrix or from GPTQ."""
    excluded: frozenset[str] = frozenset()
    """The tensors whose data the user does not want used."""

    @property
    def names(self) -> Collection[str]:
        return self.will_be_calibrated or self.importance


def fitted(imatrix: Imatrix, names: Collection[str]) -> Imatrix:
    """Name an imatrix's entries as a model does, if only one of the two has fused matrices.

    The parts of a fused matrix read the same input, so any one's sums are those of them all.
    """
    sources: dict[str, str] = {}
    for name in imatrix.tensors:
        alike = [] if name in names else [*parts_of(name), fused_name(name)]
        for each in [other for other in alike if other and other in names] or [name]:
            sources.setdefault(each, each if each in imatrix.tensors else name)
    return replace(
        imatrix,
        tensors={name: imatrix.tensors[source] for name, source in sources.items()},
        unused=frozenset(name for name, source in sources.items() if source in imatrix.unused),
    )


def match_imatrix(imatrix: Imatrix, tensors: Mapping[str, LazyTensor]) -> Coverage:
    """Find the tensors that an imatrix has data for. One of another model is refused."""
    imatrix, importance, with_unused = fitted(imatrix, tensors), {}, set()
    for name, entry in imatrix.tensors.items():
        if (tensor := tensors.get(name)) is None or len(tensor.shape) < 2:
            continue
        wanted = tensor.weights // tensor.shape[-2]
        if entry.size == wanted and len(entry.counts) in (1, wanted // tensor.shape[-1]):
            importance[name] = entry
            if entry.unused_matrices(tensor.shape[-1]):
                with_unused.add(name)
        elif name not in EMBEDDINGS:  # it is looked up, not multiplied, so it can do without
            raise MismatchError(
                f"{imatrix.file} was made for another model: it has {entry.size:,} values for "
                f"{name}, which needs {wanted:,}."
            )
    if not importance:
        raise MismatchError(f"{imatrix.file} was made for another model: no tensor's name matches.")
    if (theirs := _layers(imatrix.tensors)) != (ours := _layers(tensors)):
        raise MismatchError(
            f"{imatrix.file} was made for another model: it has {theirs} layers, not {ours}."
        )
    if imatrix.model and imatrix.model != weights_fingerprint(tensors):
        raise MismatchError(
            f"{imatrix.file} was made for another model, of the same shape.",
            f"To use it anyway, run `glmtool edit --in-place --remove {MODEL}` on it.",
        )
    used = {name: entry for name, entry in importance.items() if name not in imatrix.unused}
    return Coverage(used, frozenset(with_unused) - imatrix.unused, excluded=imatrix.unused)


def weights_fingerprint(tensors: Mapping[str, LazyTensor]) -> str | None:
    """Hash the last norm, which training changes and quantising does not."""
    norm = tensors.get("output_norm.weight")
    return norm and hashlib.sha256(norm.whole().tobytes()).hexdigest()


def _layers(names: Collection[str]) -> int:
    """Count the layers, except those for multi-token prediction, which either side may lack."""
    found = [(layer, name) for name in names if (layer := layer_of(name)) is not None]
    extra = [index for index, name in found if ".nextn." in name]
    return min(extra, default=max((index + 1 for index, _ in found), default=0))
