"""Carry out a plan: workers read a few rows at a time, and write them into every file."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gguf import GGMLQuantizationType

from ...measure.imatrix import Importance
from ...options.output import WriteOptions
from ...quant.encode import encode_rows
from ...quant.kernels import LANES
from ...report import Advance, Reporter
from ...storage.disk.output import Output, whole_file
from ...storage.gguf.header import byte_size
from ...storage.gguf.splitting import FileLayout
from ...storage.gguf.types import tensor_type
from ...storage.prefetch import Prefetcher
from ...storage.resume import Resumable
from ...storage.tensor import LazyTensor
from ...system.resources import usable_cores
from ...system.threads import run_all
from .packed import scale_name
from .plan import Layout, Plan
from .result import Conversion

CHUNK_WEIGHTS = 1 << 19
"""A chunk is small enough to stay in the processor's cache from the read to the write."""
_MAX_DEFAULT_THREADS = 64  # past this the disk is the limit, and each thread holds some 10 MB

Files = dict[Path, FileLayout]


@dataclass(frozen=True)
class PendingFiles:
    """The files of a plan that this run has claimed and must write. A dry run has none."""

    plan: Plan
    options: WriteOptions
    files: Files
    layouts: dict[Path, Layout]
    """The output that each of these files is a part of."""
    outputs: list[Files]
    """All files of each output, whether they are pending or not."""
    resumables: list[Resumable]
    result: Conversion
    """What there will be once they are written."""


class _File:
    """An output file. It opens at its first tensor, so that shards are not all open at once."""

    def __init__(self, pending: PendingFiles, path: Path, advance: Advance) -> None:
        """A file with a record is published once it is full, and any other with the rest."""
        self.path, self.layout, self._advance = path, pending.files[path], advance
        self.packed = pending.layouts[path].packed
        self.record = next((each.record for each in pending.resumables if path in each.files), None)
        size, force, inputs = self.layout.size, pending.options.force, pending.plan.inputs
        self._opening = whole_file(path, size, force, inputs, ledger=self.record)
        self.stack, self._lock = ExitStack(), threading.Lock()
        self._output: Output | None = None
        self._left = len(self.layout.header) + sum(t.size for t in self.layout.tensors.values())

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
        if is_full and self.record:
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


def write_pending(pending: PendingFiles, rounded: Rounded, reporter: Reporter) -> None:
    """Write the pending files. A failure keeps those that are full and have a record."""
    plan, layouts = pending.plan, pending.files
    threads = pending.options.threads or min(usable_cores(), _MAX_DEFAULT_THREADS)
    label = next(iter(layouts)).name if len(layouts) == 1 else f"{len(layouts)} files"
    with ExitStack() as stack:
        total = sum(layout.size for layout in layouts.values())
        advance = stack.enter_context(reporter.progress(f"Writing {label}", total))
        # A weight's scale, which only some outputs have, follows it.
        names = (each for name in plan.content.tensors for each in (name, scale_name(name)))
        files_of: dict[str, list[_File]] = {name: [] for name in names}
        for path, layout in layouts.items():
            file = _File(pending, path, advance)
            stack.push(file.stack)
            for name in layout.tensors:
                files_of[name].append(file)
            if not (file.record and layout.tensors):
                file.open()
        files_of = {name: files for name, files in files_of.items() if files}
        tensors = filter(None, map(plan.content.tensors.get, files_of))
        schedule = (extent.span() for tensor in tensors for extent in tensor.all_extents)
        prefetcher = stack.enter_context(closing(Prefetcher(schedule)))
        run_all(_write, _chunks(plan, files_of, rounded, prefetcher), threads, prefetcher.stop)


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
    plan: Plan, files_of: Mapping[str, list[_File]], rounded: Rounded, prefetcher: Prefetcher
) -> Iterator[_Chunk]:
    position = 0
    for name, files in files_of.items():
        destinations: Destinations = {}
        repacked: dict[GGMLQuantizationType, tuple[LazyTensor, list[tuple[_File, int]]]] = {}
        for file in files:
            file.open()
            destination = file, file.layout.start(name)
            if ready := rounded.get(file.path, {}).get(name):
                for start, stop in ready.spans(CHUNK_WEIGHTS):
                    yield _Chunk(ready, start, stop, {ready.type: [destination]}, None)
            elif packed := file.packed.get(name):
                repacked.setdefault(packed.type, (packed, []))[1].append(destination)
            else:
                kind = tensor_type(file.layout.tensors[name].type)
                destinations.setdefault(kind, []).append(destination)
        tensor = plan.content.tensors.get(name) or files[0].packed[name]
        step = max(CHUNK_WEIGHTS // tensor.shape[-1], 1)
        step -= step % LANES if step > 2 * LANES else 0
        importance = plan.coverage.importance.get(name)
        # Each expert has an importance of its own. Without one, a chunk may span several.
        matrices = tensor if importance else tensor.band(0, tensor.rows)
        stored = sum(extent.size for extent in tensor.all_extents)
        # Each form of a span is read in turn, so that its bytes are fetched only once.
        forms = [(packed, {kind: places}, None) for kind, (packed, places) in repacked.items()]
        forms += [(tensor, destinations, importance)] if destinations else []
        for start, stop in matrices.spans(step * tensor.shape[-1]) if forms else ():
            prefetcher.reach(position + stored * start // tensor.rows)
            for form, places, weighting in forms:
                yield _Chunk(form, start, stop, places, weighting)
        position += stored
