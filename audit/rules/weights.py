"""Rules that read the weights: a few rows of each matrix, or with --deep all of them."""

from typing import NamedTuple

import numpy as np
from gguf import Keys

from ...model.shards import lazy_tensor
from ...native.graph import NOT_FOR_MATRICES
from ...report import some_of
from ...storage.gguf.header import byte_size
from ...storage.gguf.types import is_known, type_name
from ...storage.tensor import LazyTensor
from ...system.resources import usable_cores
from ...system.threads import run_all
from ..findings import CheckedModel, Fault, Faults, once, rule
from .structure import AGAIN

_NO_WEIGHTS = {name.upper() for name in NOT_FOR_MATRICES}
_SAMPLED_ROWS = 16
_CHUNK_WEIGHTS = 1 << 19
_PADDING_ROWS = 2048  # the end of a vocabulary may never have been trained


def _readable(model: CheckedModel) -> dict[str, LazyTensor]:
    if not model.is_local or model.has_unrepaired("tensor-invalid"):
        return {}
    return {
        name: lazy_tensor(stored)
        for name, stored in model.tensors.items()
        if is_known(stored.info.type)
        and type_name(stored.info.type) not in _NO_WEIGHTS
        and 0 < stored.size <= stored.shard.header.file_size - stored.start
    }


@rule("weights-zero", "error", AGAIN)
def weights_zero(model: CheckedModel) -> Faults:
    """A weight matrix is all zeros, as an unfinished download leaves it. 16 of its rows are read.
    `--deep` also finds a single expert of zeros, or a run of a million zeros."""
    if not model.is_local:
        model.unchecked.append("the weights, since only the header was fetched.")
    elif model.tensors and not model.deep:
        model.unchecked.append("most of the weights. --deep reads them all.")
    if model.header.get(Keys.General.TYPE, str) == "adapter":  # LoRA's B matrices start as zeros
        return
    blank, zero_runs = [], _scan(model).zero_runs
    for name, tensor in _readable(model).items():
        if tensor.rows == 1 or min(tensor.shape[-2:]) == 1 or not name.endswith(".weight"):
            continue
        height = tensor.shape[-2] if model.deep else tensor.rows
        count = tensor.rows // height
        zeros = sum(_is_blank(tensor.band(n * height, height), model.deep) for n in range(count))
        if zeros:
            blank.append(name if zeros == count else f"{zeros} of the {count} in {name}")
        elif name in zero_runs:
            blank.append(f"a stretch of {name}")
    if blank:
        yield Fault(f"These are all zeros: {some_of(blank)}.")


def _is_blank(matrix: LazyTensor, wholly: bool) -> bool:
    sampled = np.unique(np.linspace(0, matrix.rows - 1, _SAMPLED_ROWS, dtype=int)).tolist()
    spans = [(row, row + 1) for row in sampled]
    spans += matrix.spans(_CHUNK_WEIGHTS) if wholly else ()
    return not any(matrix.read_float32(*span).any() for span in spans)


@rule("weights-not-finite", "error", AGAIN)
def weights_not_finite(model: CheckedModel) -> Faults:
    """A tensor holds a NaN or an infinity. Only `--deep` checks this."""
    if found := _scan(model).not_finite:
        yield Fault(f"These hold a NaN or an infinity: {some_of(sorted(found))}.")


class _Scan(NamedTuple):
    """The tensors in which --deep found a NaN or an infinity, and a long run of zeros."""

    not_finite: set[str]
    zero_runs: set[str]


@once
def _scan(model: CheckedModel) -> _Scan:
    tensors, found = _readable(model) if model.deep else {}, _Scan(set(), set())
    if not tensors:
        return found
    total = sum(model.tensors[name].size for name in tensors)
    last_word = len(model.vocab.tokens) - _PADDING_ROWS
    with model.reporter.progress("Reading the weights", total) as advance:

        def scan(chunk: tuple[str, int, int]) -> None:
            name, start, stop = chunk
            tensor = tensors[name]
            rows = tensor.read_float32(start, stop)
            if not np.isfinite(rows).all():
                found.not_finite.add(name)
            is_padding = tensor.rows == model.rows and stop > last_word
            if 2 * rows.size > _CHUNK_WEIGHTS and not (is_padding or rows.any()):
                found.zero_runs.add(name)
            advance(byte_size(tensor.type, rows.size))

        # As one matrix, so that a run of zeros across small experts counts too.
        spans = {name: t.band(0, t.rows).spans(_CHUNK_WEIGHTS) for name, t in tensors.items()}
        chunks = ((name, *span) for name in spans for span in spans[name])
        run_all(scan, chunks, usable_cores())
    return found
