"""Carry out a plan: workers read a few rows at a time, and write them into every file."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from gguf import GGMLQuantizationType

from ...measure.imatrix import Importance
from ...quant.encode import encode_rows
from ...quant.kernels import LANES
from ...report import Advance, Reporter
from ...storage.disk.output import Output, whole_file
from ...storage.disk.ownership import Ledger
from ...storage.gguf.header import byte_size
from ...storage.gguf.splitting import FileLayout
from ...storage.prefetch import Prefetcher
from ...storage.tensor import LazyTensor
from ...system.threads import run_all
from .plan import Plan

CHUNK_WEIGHTS = 1 << 19
"""A chunk is small enough to stay in the processor's cache from the read to the write."""


class _File:
    """An output file. It opens at its first tensor, so that shards are not all open at once."""

    def __init__(
        self,
        opening: AbstractContextManager[Output],
        layout: FileLayout,
        rounded: Mapping[str, LazyTensor],
        advance: Advance,
        *,
        is_early: bool,
    ) -> None:
        """With `is_early` the file is published once it is full, and otherwise with the rest."""
        self.layout, self._advance, self._is_early = layout, advance, is_early
        self._opening, self.rounded = opening, rounded
        self.stack, self._lock = ExitStack(), threading.Lock()
        self._output: Output | None = None
        self._left = len(layout.header) + sum(info.size for info in layout.tensors.values())

    def open(self) -> None:
        if self._output is None:
            self._output = self.stack.enter_context(self._opening)
            self.write(0, memoryview(self.layout.header))

    def write(self, offset: int, data: memoryview) -> None:
        assert self._output
        self._output.write(offset, data)
        self._advance(data.nbytes)
        with self._lock:
            self._left -= data.nbytes
            is_full = not self._left
        if is_full and self._is_early:
            self.stack.close()


Destinations = dict[GGMLQuantizationType, list[tuple[_File, int]]]
"""For each type that a tensor has somewhere: the files, and where in each the tensor begins."""
Rounded = dict[Path, Mapping[str, LazyTensor]]
"""For some files: the tensors that are already in their types, and only need to be copied."""


class _Chunk(NamedTuple):
    """A few rows of a tensor, and the destinations that they are written to."""

    tensor: LazyTensor
    start: int
    stop: int
    destinations: Destinations
    importance: Importance | None


def write_plan(
    plan: Plan,
    layouts: Mapping[Path, FileLayout],
    rounded: Rounded,
    *,
    force: bool,
    records: Mapping[Path, Ledger],
    threads: int,
    reporter: Reporter,
) -> None:
    """Write these of the plan's files. A failure keeps those that are full and have a record."""
    label = next(iter(layouts)).name if len(layouts) == 1 else f"{len(layouts)} files"
    with ExitStack() as stack:
        total = sum(layout.size for layout in layouts.values())
        advance = stack.enter_context(reporter.progress(f"Writing {label}", total))
        files_of: dict[str, list[_File]] = {name: [] for name in plan.content.tensors}
        for path, layout in layouts.items():
            record = records.get(path)
            opening = whole_file(path, layout.size, force, plan.inputs, ledger=record)
            file = _File(opening, layout, rounded.get(path, {}), advance, is_early=bool(record))
            stack.push(file.stack)
            for name in layout.tensors:
                files_of[name].append(file)
            if not (record and layout.tensors):
                file.open()
        tensors = {name: tensor for name, tensor in plan.content.tensors.items() if files_of[name]}
        schedule = (extent.span() for tensor in tensors.values() for extent in tensor.all_extents)
        prefetcher = stack.enter_context(closing(Prefetcher(schedule)))
        run_all(_write, _chunks(plan, tensors, files_of, prefetcher), threads, prefetcher.stop)


def _write(chunk: _Chunk) -> None:
    tensor, start, stop, destinations, importance = chunk
    width = tensor.shape[-1]
    columns = importance.of_matrix(start // tensor.shape[-2], width) if importance else None
    encodings = encode_rows(
        tensor.read(start, stop), tensor.type, destinations, columns, tensor.origin
    )
    for (kind, files), data in zip(destinations.items(), encodings, strict=True):
        for file, offset in files:
            file.write(offset + start * byte_size(kind, width), data.data)


def _chunks(
    plan: Plan,
    tensors: Mapping[str, LazyTensor],
    files_of: Mapping[str, list[_File]],
    prefetcher: Prefetcher,
) -> Iterator[_Chunk]:
    position = 0
    for name, tensor in tensors.items():
        destinations: Destinations = {}
        for file in files_of[name]:
            file.open()
            destination = file, file.layout.start(name)
            if ready := file.rounded.get(name):
                for start, stop in ready.spans(CHUNK_WEIGHTS):
                    yield _Chunk(ready, start, stop, {ready.type: [destination]}, None)
            else:
                kind = GGMLQuantizationType(file.layout.tensors[name].type)
                destinations.setdefault(kind, []).append(destination)
        step = max(CHUNK_WEIGHTS // tensor.shape[-1], 1)
        step -= step % LANES if step > 2 * LANES else 0
        importance = plan.coverage.importance.get(name)
        # Each expert has an importance of its own. Without one, a chunk may span several.
        matrices = tensor if importance else tensor.band(0, tensor.rows)
        stored = sum(extent.size for extent in tensor.all_extents)
        for start, stop in matrices.spans(step * tensor.shape[-1]) if destinations else ():
            prefetcher.reach(position + stored * start // tensor.rows)
            yield _Chunk(tensor, start, stop, destinations, importance)
        position += stored
