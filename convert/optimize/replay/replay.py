"""Take all chunks through a model's graph together, and stop wherever the caller likes.

Only the values that later nodes need are kept, and a weight only while it is multiplied by. So
memory does not depend on the model's depth.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby, product
from typing import NamedTuple

import numpy as np
from gguf import GGMLQuantizationType

from ....native.compute import multiply
from ....native.trace import compute
from ....report import DamagedError
from ....storage.tensor import LazyTensor
from ....system.threads import run_all
from .schedule import Schedule

_ELEMENTS = {GGMLQuantizationType.F32: np.float32, GGMLQuantizationType.I32: np.int32}
_INPUTS_AT_ONCE, _WEIGHTS_AT_ONCE = 1024, 1 << 23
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

    inputs: np.ndarray
    outputs: np.ndarray
    """Both are indices of rows, counted through all chunks, and in rising order."""


class Substitute(NamedTuple):
    """A tensor that one chunk gets in place of a weight."""

    chunk: int
    tensor: LazyTensor


class Replay:
    """One run of every chunk through the graph, with weights of the caller's choosing."""

    def __init__(
        self,
        schedule: Schedule,
        weights: Callable[[str], LazyTensor],
        threads: int,
        substitutes: Mapping[str, Substitute] | None = None,
    ) -> None:
        self._schedule, self._nodes = schedule, schedule.nodes
        self._weights, self._threads, self._substitutes = weights, threads, substitutes or {}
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
        return [MatrixRows(rows // sharing, rows) for rows in each]

    def _multiply(self, matmul: int) -> None:
        """The rows of all chunks go together, so that each weight is read only a few times."""
        name = self._schedule.matmuls[matmul]
        inputs, outputs = self.rows(self._schedule.source(matmul, 1)), self.rows(matmul)
        height, band = outputs.shape[1], max(_WEIGHTS_AT_ONCE // inputs.shape[1], 1)

        def run(tensor: LazyTensor, matrix: int, rows: MatrixRows, first: int) -> None:
            last = min(first + band, height)
            weights = tensor.read(matrix * height + first, matrix * height + last)
            results = multiply(inputs[rows.inputs], weights, tensor.type)
            outputs[rows.outputs, first:last] = results
            require_in_range(results, f"The output of {name}")

        parts = self._parts(matmul, len(outputs) // self._chunks)
        tasks = product(parts, range(0, height, band))
        run_all(lambda task: run(*task[0], task[1]), tasks, self._threads)

    def _parts(
        self, matmul: int, rows_a_chunk: int
    ) -> Iterator[tuple[LazyTensor, int, MatrixRows]]:
        """Divide a matmul's rows by the matrix that they get, and then into small parts."""
        name = self._schedule.matmuls[matmul]
        usual, substitute = self._weights(name), self._substitutes.get(name)
        for matrix, (taken, put) in enumerate(self.matrix_rows(matmul)):
            is_other = put // rows_a_chunk == (substitute.chunk if substitute else -1)
            for tensor, which in ((usual, ~is_other), (substitute and substitute.tensor, is_other)):
                if tensor and (places := np.flatnonzero(which)).size:
                    for part in np.array_split(places, -(-places.size // _INPUTS_AT_ONCE)):
                        yield tensor, matrix, MatrixRows(taken[part], put[part])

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
            for at in weights:
                if (
                    other := self._substitutes.get(nodes[at].weight or "")
                ) and other.chunk == chunk:
                    memory[at] = other.tensor.whole()
            for index in span:
                used = schedule.owners(index)
                if index in used:  # its own result, which needs no zeros
                    memory.setdefault(index, np.empty(nodes[index].size, np.uint8))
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
