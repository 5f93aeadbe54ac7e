"""Carry out a plan: workers take a few rows at a time, and write them at their offset."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from gguf import GGMLQuantizationType

from ..report import Reporter
from ..storage.header import byte_size
from ..storage.output import whole_file
from .checkpoint.tensor import LazyTensor
from .plan import Plan
from .quant.encode import encode_rows

CHUNK_WEIGHTS = 1 << 19
"""Small enough to stay in the processor's cache from the read to the write."""


class _Chunk(NamedTuple):
    tensor: LazyTensor
    start: int
    stop: int
    type: GGMLQuantizationType
    offset: int


def write_plan(plan: Plan, path: Path, *, replace: bool, threads: int, reporter: Reporter) -> None:
    with (
        reporter.progress(f"Writing {path.name}", plan.size) as advance,
        whole_file(path, plan.size, replace) as output,
    ):

        def write(chunk: _Chunk) -> None:
            data = encode_rows(chunk.tensor, chunk.start, chunk.stop, chunk.type)
            output.write(chunk.offset, data.data)
            advance(data.nbytes)

        output.write(0, plan.header)
        advance(len(plan.header))
        _run_all(write, _chunks(plan), threads)


def _chunks(plan: Plan) -> Iterator[_Chunk]:
    for info, tensor in plan.tensors:
        step = max(CHUNK_WEIGHTS // tensor.shape[-1], 1)
        row_size = byte_size(info.type, tensor.shape[-1])
        for start in range(0, tensor.rows, step):
            offset = len(plan.header) + info.offset + start * row_size
            stop = min(start + step, tensor.rows)
            yield _Chunk(tensor, start, stop, GGMLQuantizationType(info.type), offset)


def _run_all(task: Callable[[_Chunk], None], chunks: Iterator[_Chunk], threads: int) -> None:
    """Workers pull chunks, so nothing queues up. A failure or Ctrl-C stops them after one each."""
    pulling, stopped = threading.Lock(), threading.Event()

    def work() -> None:
        while not stopped.is_set():
            with pulling:
                chunk = next(chunks, None)
            if chunk is None:
                return
            task(chunk)

    with ThreadPoolExecutor(threads) as pool:
        try:
            workers = [pool.submit(work) for _ in range(threads)]
            wait(workers, return_when=FIRST_EXCEPTION)
        finally:
            stopped.set()
    for worker in workers:
        worker.result()
