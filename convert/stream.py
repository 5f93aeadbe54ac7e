"""Carry out a plan: workers read a few rows at a time, and write them into every file."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from gguf import GGMLQuantizationType

from ..report import Reporter
from ..storage.header import byte_size
from ..storage.output import Output, whole_file
from ..storage.threads import run_all
from .checkpoint.tensor import LazyTensor
from .plan import Plan
from .quant.encode import encode_rows
from .quant.imatrix import Importance
from .quant.kernels import LANES

CHUNK_WEIGHTS = 1 << 19
"""Small enough to stay in the processor's cache from the read to the write."""

Places = dict[GGMLQuantizationType, list[tuple[Output, int]]]
"""For each type that a tensor has somewhere: the files, and where in each the tensor begins."""


class _Chunk(NamedTuple):
    tensor: LazyTensor
    start: int
    stop: int
    places: Places
    importance: Importance | None


def write_plan(
    plan: Plan, paths: Sequence[Path], *, replace: bool, threads: int, reporter: Reporter
) -> None:
    label = paths[0].name if len(paths) == 1 else f"{len(paths)} files"
    with ExitStack() as stack:
        total = sum(layout.size for layout in plan.layouts)
        advance = stack.enter_context(reporter.progress(f"Writing {label}", total))
        outputs = []
        for layout, path in zip(plan.layouts, paths, strict=True):
            outputs.append(stack.enter_context(whole_file(path, layout.size, replace)))
            outputs[-1].write(0, layout.header)
            advance(len(layout.header))
        run_all(lambda chunk: advance(_write(chunk)), _chunks(plan, outputs), threads)


def _write(chunk: _Chunk) -> int:
    tensor, start, stop, places, importance = chunk
    width, written = tensor.shape[-1], 0
    columns = importance.of_matrix(start // tensor.shape[-2], width) if importance else None
    encodings = encode_rows(tensor, start, stop, places, columns)
    for (kind, files), data in zip(places.items(), encodings, strict=True):
        for output, offset in files:
            output.write(offset + start * byte_size(kind, width), data.data)
            written += data.nbytes
    return written


def _chunks(plan: Plan, outputs: Sequence[Output]) -> Iterator[_Chunk]:
    for name, tensor in plan.content.tensors.items():
        places: Places = {}
        for layout, output in zip(plan.layouts, outputs, strict=True):
            info = layout.tensors[name]
            place = output, len(layout.header) + info.offset
            places.setdefault(GGMLQuantizationType(info.type), []).append(place)
        step = max(CHUNK_WEIGHTS // tensor.shape[-1], 1)
        step -= step % LANES if step > 2 * LANES else 0
        # Each expert has an importance of its own, so then no chunk spans two.
        importance = plan.coverage.importance.get(name)
        span = tensor.shape[-2] if importance else tensor.rows
        for first in range(0, tensor.rows, span):
            for start in range(first, first + span, step):
                yield _Chunk(tensor, start, min(start + step, first + span), places, importance)
