"""Take all chunks through a model's graph together, and stop wherever the caller likes.

Only the values that later nodes need are kept, and a weight only while it is multiplied by. So
memory does not depend on the model's depth.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from gguf import GGMLQuantizationType

from ....native.trace import compute
from ....report import DamagedError
from ....storage.tensor import LazyTensor
from ....system.threads import run_all
from .schedule import Schedule

_ELEMENTS = {GGMLQuantizationType.F32: np.float32, GGMLQuantizationType.I32: np.int32}
_ROWS_AT_ONCE = 1024
_LARGEST = 1e15  # so that a row's sum of squares fits in F32


def require_in_range(values: np.ndarray, what: str) -> None:
    """Refuse activations that are not finite, or whose squares would not be."""
    if values.size and not -_LARGEST < values.min() <= values.max() < _LARGEST:
        raise DamagedError(
            f"{what} overflows on this text, so the model cannot be calibrated.",
            "Run `glmtool check --deep` on it.",
        )


class MatrixRows(NamedTuple):
    """The rows of a matmul that go through one of its weight's matrices."""

    matrix: int
    inputs: np.ndarray
    outputs: np.ndarray
    """Both are indices of rows, counted through all chunks, and in rising order."""
    tokens: np.ndarray
    """What each row stands for. It is the same in two runs, even if they route differently."""


class Replay:
    """One run of every chunk through the graph, with weights of the caller's choosing."""

    def __init__(
        self, schedule: Schedule, weights: Callable[[str], LazyTensor], threads: int
    ) -> None:
        self._schedule, self._nodes = schedule, schedule.nodes
        self._weights, self._threads = weights, threads
        self._chunks = len(schedule.trace.inputs)
        self.position = 0
        """The nodes before this index are computed."""
        self.held: dict[int, np.ndarray] = {}
        """The bytes of each owner that is still needed, with a row for each chunk."""

    def advance(self, stop: int) -> None:
        """Compute the nodes before `stop`."""
        schedule = self._schedule
        todo = (index for index in range(self.position, stop) if self._nodes[index].operation)
        for matmul, indices in groupby(todo, lambda at: at in schedule.matmuls and at):
            span = list(indices)
            if matmul:
                self._multiply(matmul)
            else:
                self._compute(span)
            self.held = {
                at: data for at, data in self.held.items() if schedule.last_use[at] > span[-1]
            }
        self.position = max(stop, self.position)

    def rows(self, index: int) -> np.ndarray:
        """Return a node's values as one matrix, the first chunk's rows first."""
        node = self._nodes[index]
        data, kind = self._memory(node.owner), _ELEMENTS[GGMLQuantizationType(node.tensor.type)]
        shape, strides = (self._chunks, *node.shape), (data.strides[0], *node.tensor.strides[::-1])
        values = np.ndarray(shape, kind, data, node.tensor.view_offset, strides)
        return values.reshape(-1, shape[-1])

    def matrix_rows(self, matmul: int) -> list[MatrixRows]:
        """Find the rows that each expert or head gets. A plain matrix gets them all."""
        weight, inputs = (self._nodes[self._schedule.source(matmul, n)] for n in (0, 1))
        node, count = self._nodes[matmul], weight.shape[1]
        outputs = np.arange(self._chunks * np.prod(node.shape[:-1]))
        if node.operation == "MUL_MAT_ID":
            matrices = self.rows(self._schedule.source(matmul, 2)).ravel()
        else:
            matrices = outputs // node.shape[2] % node.shape[1] // (node.shape[1] // count)
        order, sharing = np.argsort(matrices, kind="stable"), node.shape[2] // inputs.shape[2]
        each = np.split(order, np.cumsum(np.bincount(matrices, minlength=count))[:-1])
        slots = node.shape[2] if node.operation == "MUL_MAT_ID" else 1
        return [MatrixRows(n, rows // sharing, rows, rows // slots) for n, rows in enumerate(each)]

    def _multiply(self, matmul: int) -> None:
        """BLAS is faster than ggml at this, and reads each weight once for all chunks."""
        tensor = self._weights(name := self._schedule.matmuls[matmul])
        inputs, outputs = self.rows(self._schedule.source(matmul, 1)), self.rows(matmul)
        height = outputs.shape[1]

        def tasks() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
            for matrix, taken, put, _ in self.matrix_rows(matmul):
                if len(put):
                    weights = tensor.read_float32(matrix * height, (matrix + 1) * height)
                    for start in range(0, len(put), _ROWS_AT_ONCE):
                        part = slice(start, start + _ROWS_AT_ONCE)
                        yield weights, taken[part], put[part]

        def multiply(task: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
            weights, taken, put = task
            with np.errstate(all="ignore"):
                outputs[put] = results = inputs[taken] @ weights.T
            require_in_range(results, f"The output of {name}")

        run_all(multiply, tasks(), self._threads)

    def _compute(self, span: list[int]) -> None:
        """Each chunk goes through the span alone, so that passing values need little room."""
        schedule, nodes = self._schedule, self._nodes
        owners = {owner for index in span for owner in schedule.owners(index)}
        weights = {at: self._weights(name).whole() for at in owners if (name := nodes[at].weight)}
        lasting = {
            at: self._memory(at)
            for at in owners - weights.keys()
            if at in self.held or schedule.last_use[at] > span[-1]
        }

        def run(chunk: int) -> None:
            memory = weights | {at: data[chunk] for at, data in lasting.items()}
            for index in span:
                used = schedule.owners(index)
                for at in used - memory.keys():
                    memory[at] = self._new(at, [chunk])[0]
                compute(nodes, index, memory)
                for at in used:
                    if schedule.last_use[at] == index:
                        del memory[at]

        run_all(run, iter(range(self._chunks)), self._threads)

    def _memory(self, owner: int) -> np.ndarray:
        if owner not in self.held:
            self.held[owner] = self._new(owner, range(self._chunks))
        return self.held[owner]

    def _new(self, owner: int, chunks: Sequence[int]) -> np.ndarray:
        memory = np.zeros((len(chunks), self._nodes[owner].size), np.uint8)
        for row, chunk in zip(memory, chunks, strict=True):
            if data := self._schedule.trace.inputs[chunk].get(owner):
                row[:] = np.frombuffer(data, np.uint8)
        return memory
