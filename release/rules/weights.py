"""The weights themselves: a few rows of each matrix, or with --deep all of them."""

from collections.abc import Iterator

import numpy as np
from gguf import GGML_QUANT_SIZES

from ...convert.checkpoint.tensor import LazyTensor
from ...convert.from_gguf import lazy_tensor
from ...convert.quant.types import TENSOR_TYPES
from ...native.devices import usable_cores
from ...report import some_of
from ...storage.threads import run_all
from ..findings import Fault, Faults, Subject, rule
from .structure import AGAIN

_SAMPLED_ROWS = 16
_CHUNK_WEIGHTS = 1 << 19


def _readable(subject: Subject) -> dict[str, LazyTensor]:
    if not subject.files.is_local or subject.is_stuck_on("tensor-invalid"):
        return {}
    return {
        name: lazy_tensor(stored)
        for name, stored in subject.files.tensors.items()
        if stored.info.type in TENSOR_TYPES.values()
        and 0 < stored.size <= stored.shard.header.file_size - stored.start
    }


@rule("weights-zero", "error", AGAIN)
def weights_zero(subject: Subject) -> Faults:
    """A weight matrix is all zeros, as an unfinished download leaves it. Without `--deep`, that is
    judged on 16 of its rows, and not for each expert."""
    if not subject.files.is_local:
        subject.unchecked.append("the weights, since only the header was fetched.")
    elif subject.files.tensors and not subject.deep:
        subject.unchecked.append("most of the weights. --deep reads them all.")
    blank = []
    for name, tensor in _readable(subject).items() if subject.is_model else ():
        if tensor.rows == 1 or min(tensor.shape[-2:]) == 1 or not name.endswith(".weight"):
            continue
        height = tensor.shape[-2] if subject.deep else tensor.rows
        count = tensor.rows // height
        zeros = [
            n for n in range(count) if _is_blank(tensor.band(n * height, height), subject.deep)
        ]
        if zeros:
            blank.append(name if len(zeros) == count else f"{len(zeros)} of the {count} in {name}")
    if blank:
        yield Fault(f"These matrices are all zeros: {some_of(blank)}.")


def _is_blank(matrix: LazyTensor, wholly: bool) -> bool:
    sampled = np.unique(np.linspace(0, matrix.rows - 1, _SAMPLED_ROWS, dtype=int)).tolist()
    spans = [(row, row + 1) for row in sampled]
    if any(matrix.read_float32(*span).any() for span in spans):
        return False
    return not (wholly and any(matrix.read_float32(*span).any() for span in _spans(matrix)))


@rule("weights-not-finite", "error", AGAIN)
def weights_not_finite(subject: Subject) -> Faults:
    """A tensor holds a NaN or an infinity. Only `--deep` looks."""
    tensors, found = _readable(subject) if subject.deep else {}, set()
    if not tensors:
        return
    total = sum(subject.files.tensors[name].size for name in tensors)
    with subject.reporter.progress("Reading the weights", total) as advance:

        def scan(chunk: tuple[str, int, int]) -> None:
            name, start, stop = chunk
            rows = tensors[name].read_float32(start, stop)
            if not np.isfinite(rows).all():
                found.add(name)
            block_weights, block_bytes = GGML_QUANT_SIZES[tensors[name].type]
            advance(rows.size // block_weights * block_bytes)

        chunks = ((name, *span) for name, tensor in tensors.items() for span in _spans(tensor))
        run_all(scan, chunks, usable_cores())
    if found:
        yield Fault(f"These hold a NaN or an infinity: {some_of(sorted(found))}.")


def _spans(tensor: LazyTensor) -> Iterator[tuple[int, int]]:
    step = max(_CHUNK_WEIGHTS // tensor.shape[-1], 1)
    return ((start, min(start + step, tensor.rows)) for start in range(0, tensor.rows, step))


RULES = (weights_zero, weights_not_finite)
