"""Cut experts out of a model and out of its imatrix. No weight is decoded or rounded again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from gguf import Keys

from ....measure.calibration_run import Collected, metadata_of
from ....measure.imatrix import Imatrix, Importance
from ....measure.sums import Sums, Tally
from ....storage.disk.ownership import Ledger
from ....storage.gguf.header import Metadata, layer_of
from ....storage.tensor import LazyTensor, Read, rearranged
from ...content import ModelContent
from ...pruning import PREFIX, KeptExperts, Pruning, read_pruning
from ...read.general import size_label
from .experts import is_per_expert
from .naming import pruned_name


def pruned_content(
    content: ModelContent, pruning: Pruning, more_keys: Metadata | None = None
) -> ModelContent:
    """Return a model with only the experts that a record keeps, and keys and a name that say so."""
    tensors = kept_tensors(content.tensors, pruning)
    size = size_label(tensors) or ""
    metadata = {k: value for k, value in content.metadata.items() if not k.startswith(PREFIX)}
    metadata[Keys.LLM.EXPERT_COUNT.format(arch=content.architecture)] = pruning.experts
    metadata[Keys.General.SIZE_LABEL] = size
    metadata |= _in_all(read_pruning(content.metadata), pruning).metadata() | (more_keys or {})
    return replace(
        content,
        metadata=metadata,
        tensors=tensors,
        file_name=lambda kind: pruned_name(content.file_name(kind), kind, size, pruning.label),
        # The header lists the experts, so resuming tells two choices of them apart.
        fingerprint=f"{content.fingerprint} with {pruning.experts} experts",
        gguf=None,
    )


def _in_all(earlier: Pruning | None, now: Pruning) -> Pruning:
    """Join two prunings of one model. What they cost together has not been measured."""
    if not earlier or earlier.experts != now.original_experts or now.kept.keys() - earlier.kept:
        return now
    return replace(
        now,
        original_experts=earlier.original_experts,
        dataset=" and then ".join(dict.fromkeys([earlier.dataset, now.dataset])),
        losses=(),
        kept={n: tuple(earlier.kept[n][each] for each in row) for n, row in now.kept.items()},
    )


def kept_tensors(tensors: Mapping[str, LazyTensor], pruning: Pruning) -> dict[str, LazyTensor]:
    """Slice the experts, their scales and biases, and the routers. Other tensors stay whole."""
    return dict(tensors) | {
        name: _sliced(tensor, experts)
        for name, tensor in tensors.items()
        if (experts := _kept_of(name, pruning.kept)) and tensor.shape[0] == pruning.original_experts
    }


def _kept_of(name: str, kept: KeptExperts) -> list[int]:
    return list(kept.get(layer_of(name) or 0, ())) if is_per_expert(name) else []


def _sliced(tensor: LazyTensor, experts: Sequence[int]) -> LazyTensor:
    count, *inner = tensor.shape
    height = tensor.rows // count

    def read_vector(start: int, stop: int) -> np.ndarray:
        return np.take(tensor.read(start, stop), experts, axis=1)

    def move(reads: Sequence[Read], start: int, stop: int) -> np.ndarray:
        pieces = []
        for place in range(start // height, -(-stop // height)):
            shift = (experts[place] - place) * height
            first, last = max(start, place * height), min(stop, (place + 1) * height)
            pieces.append(reads[0](first + shift, last + shift))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    # A checkpoint stores each expert apart, so those that go need not be fetched.
    each, over = divmod(len(tensor.extents), count)
    own = tuple(part for n in experts for part in tensor.extents[n * each : (n + 1) * each])
    return replace(
        tensor,
        shape=(len(experts), *inner),
        read=rearranged(move, tensor.read) if inner else read_vector,
        extents=tensor.extents if over else own,
    )


def write_sliced_imatrix(
    imatrix: Imatrix, pruning: Pruning, keys: Metadata, path: Path, ledger: Ledger
) -> None:
    """Write the imatrix of a pruned model, with these keys added to its header."""
    (sums := Sums()).add(imatrix)
    for name, (squares, counts) in sums.tallies.items():
        if _has_experts(name) and (experts := _kept_of(name, pruning.kept)):
            rows = squares.reshape(pruning.original_experts, -1)
            sums.tallies[name] = Tally(rows[experts], np.resize(counts, len(rows))[experts])
    metadata = metadata_of(None, Collected(), [imatrix]) | keys
    sums.write(path, metadata, False, [imatrix.file], ledger)


def shortened_imatrix(imatrix: Imatrix, pruning: Pruning) -> Imatrix:
    """Return an imatrix that has the sizes of the sliced one, for a plan that is not written."""

    def shortened(entry: Importance) -> Importance:
        size = entry.size // pruning.original_experts * pruning.experts
        return replace(entry, size=size, counts=entry.counts[: pruning.experts])

    changed = {n: shortened(entry) for n, entry in imatrix.tensors.items() if _has_experts(n)}
    return replace(imatrix, tensors=imatrix.tensors | changed)


def _has_experts(name: str) -> bool:
    """A router's entry in an imatrix is for its columns, which stay."""
    return is_per_expert(name) and "_exps." in name
