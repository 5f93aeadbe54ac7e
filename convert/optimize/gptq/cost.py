"""Say, before it starts, what rounding with error feedback will take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ....report import OptionError, counted, human_size
from ....storage.gguf.header import byte_size
from ....storage.tensor import LazyTensor
from ....system.resources import available_memory
from ...write.choose import Types
from .schedule import Schedule, Stage

# Both are for one AVX2 core.
_OPERATIONS_A_SECOND = 60e9
_WEIGHTS_A_SECOND = 6e6
_SQUARES = 5  # of a matrix's width: H, its factors and their copies
_PROGRAM = 300_000_000
_ADVISED_SHARE = 0.95  # of the free memory, which may be a little less on the next run


@dataclass(frozen=True)
class Cost:
    """The cost of one sweep, worked out from the shapes in a model's graph."""

    schedule: Schedule
    tensors: Mapping[str, LazyTensor]
    chunks: int
    threads: int

    def describe(self, outputs: Sequence[Types]) -> str:
        """`outputs` has the tensors that are rounded for each output."""
        minutes = math.ceil(self.seconds * sum(map(bool, outputs)) / 60)
        sizes = (byte_size(kind, self.tensors[n].weights) for o in outputs for n, kind in o.items())
        scratch = sum(sizes) + self._hidden_states * self.chunks * len(outputs)
        return (
            f"Rounding with error feedback will take about {counted(minutes, 'minute')} on "
            f"{counted(self.threads, 'core')}, {human_size(self.memory(self.chunks))} of memory "
            f"and {human_size(scratch)} of scratch disk."
        )

    def require_memory(self, shorter: Mapping[int, int]) -> None:
        """`shorter` gives the chunks that are run for each smaller --calibration-chunks."""
        if (needed := self.memory(self.chunks)) > (free := available_memory()):
            fitting = (n for n, run in shorter.items() if self.memory(run) <= _ADVISED_SHARE * free)
            most = max(fitting, default=None)
            raise OptionError(
                f"--gptq needs {human_size(needed)} of memory for this model and text, and "
                f"{human_size(free)} is free.",
                f"Give --calibration-chunks {most}."
                if most
                else "Give fewer --threads, or use a larger machine.",
            )

    @cached_property
    def seconds(self) -> float:
        return sum(map(self._core_seconds, self.schedule.stages)) / self.threads

    def memory(self, chunks: int) -> int:
        stages = self.schedule.stages
        largest = max((self._stage_memory(stage, chunks) for stage in stages), default=0)
        return _PROGRAM + self._hidden_states * chunks + largest

    @cached_property
    def _hidden_states(self) -> int:
        """The bytes for each chunk, in both models. The logits are never computed."""
        return 2 * self.schedule.peak_bytes(max(self.schedule.products))

    def _sizes(self, stage: Stage) -> tuple[int, int, int, int]:
        """A stage's matrices, their joint height, their width, and the inputs in each chunk."""
        *stacked, _, width = self.tensors[stage.weights[0]].shape
        height = sum(self.tensors[name].shape[-2] for name in stage.weights)
        inputs = math.prod(self.schedule.nodes[stage.place].shape[:-1])
        return math.prod(stacked), height, width, inputs

    def _core_seconds(self, stage: Stage) -> float:
        matrices, height, width, inputs = self._sizes(stage)
        running = 4 * height * (stage != self.schedule.stages[-1])
        each_input = width * (running + width + min(2 * width, 4 * height))
        each_matrix = width**2 * (width / 3 + 4 * height)
        operations = self.chunks * inputs * each_input + matrices * each_matrix
        return operations / _OPERATIONS_A_SECOND + matrices * height * width / _WEIGHTS_A_SECOND

    def _stage_memory(self, stage: Stage, chunks: int) -> int:
        matrices, height, width, inputs = self._sizes(stage)
        floats = width * (3 * chunks * inputs // matrices + _SQUARES * width + height)
        return 4 * floats * min(matrices, self.threads)
