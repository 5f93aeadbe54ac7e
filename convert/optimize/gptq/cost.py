"""The operations and the memory that one sweep of GPTQ needs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ....storage.tensor import LazyTensor
from ..replay.schedule import Schedule, Stage
from ..text import validation_among

# Both are for one AVX2 core.
_OPERATIONS_A_SECOND = 60e9
_WEIGHTS_A_SECOND = 9e6
_SQUARES = 5  # of a matrix's width: H, its factors and their copies
_PROGRAM = 300_000_000
_TEXT_A_CHAT = 3  # chunks, so that the chats never outweigh a short text


def most_chat_chunks(count: int) -> int:
    """Count the chunks of built-in chats that may be added to a text of so many."""
    return round((count - validation_among(count)) / _TEXT_A_CHAT)


@dataclass(frozen=True)
class SweepCost:
    """The cost of one sweep, worked out from the shapes in a model's graph."""

    schedule: Schedule
    tensors: Mapping[str, LazyTensor]
    chats: int
    """The chunks of built-in chats that there are."""
    threads: int

    def chunks_run(self, count: int) -> int:
        """Count the chunks that are run for a text of so many, with the chats that it gets."""
        return count + min(self.chats, most_chat_chunks(count))

    def seconds(self, chunks: int, outputs: int) -> float:
        stages = self.schedule.stages
        return sum(self._core_seconds(each, chunks, outputs) for each in stages) / self.threads

    def memory(self, chunks: int) -> int:
        stages = self.schedule.stages
        largest = max((self._stage_memory(stage, chunks) for stage in stages), default=0)
        return _PROGRAM + self.hidden_state_bytes * chunks + largest

    def outputs_in(self, memory: int, chunks: int) -> int:
        """Count the outputs that one sweep can round in so many bytes, with as many to spare."""
        spare = max(memory - self.memory(chunks), 0)
        return 1 + spare // (self.hidden_state_bytes * chunks)

    @cached_property
    def hidden_state_bytes(self) -> int:
        """The bytes for each chunk, in both models. The logits are never computed."""
        return 2 * self.schedule.peak_bytes(max(self.schedule.matmuls))

    def _sizes(self, stage: Stage) -> tuple[int, int, int, int]:
        """A stage's matrices, their joint height, their width, and the inputs in each chunk."""
        *stacked, _, width = self.tensors[stage.weights[0]].shape
        height = sum(self.tensors[name].shape[-2] for name in stage.weights)
        inputs = math.prod(self.schedule.nodes[stage.node_index].shape[:-1])
        return math.prod(stacked), height, width, inputs

    def _core_seconds(self, stage: Stage, chunks: int, outputs: int) -> float:
        matrices, height, width, inputs = self._sizes(stage)
        running = 2 * height * width * (stage != self.schedule.stages[-1])
        each_input = running + width * (width + (matrices == 1) * min(2 * width, 4 * height))
        each_matrix = width**2 * (width / 3 + 3 * height)
        operations = outputs * (chunks * inputs * each_input + matrices * each_matrix)
        operations += chunks * inputs * running  # the original model runs once for all
        weights = outputs * matrices * height * width
        return operations / _OPERATIONS_A_SECOND + weights / _WEIGHTS_A_SECOND

    def _stage_memory(self, stage: Stage, chunks: int) -> int:
        matrices, height, width, inputs = self._sizes(stage)
        floats = width * (3 * chunks * inputs // matrices + _SQUARES * width + height)
        return 4 * floats * min(matrices, self.threads)
