"""Go through a model once, and round each stage on what the rounded stages before it give."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, product

from ....report import Reporter, some_of
from ....storage.gguf.header import layer_of
from ....storage.tensor import LazyTensor
from ....system.blas import blas_threads
from ..replay.schedule import Schedule, Stage
from .paired_pass import PairedForwardPass, StageInputs
from .stage import TensorRounding, round_stage
from .tensor_cache import RoundedTensorCache

_WORK_PER_SAVE = 200  # since a save runs on one thread


class OutputRounding:
    """One output on its way through a sweep."""

    def __init__(
        self,
        label: str,
        cache: RoundedTensorCache,
        paired: PairedForwardPass,
        tensors: Mapping[str, LazyTensor],
        threads: int,
    ) -> None:
        self.label, self.paired = label, paired
        self._cache, self._tensors, self._threads = cache, tensors, threads
        self._worse: list[str] = []
        self._with_unused: list[str] = []
        self._next_save = 0.0

    def begin(self, reporter: Reporter) -> None:
        """Go to where a killed run stopped, and round the tensors that nothing multiplies by."""
        cache, schedule = self._cache, self.paired.schedule
        lacking = (s.node_index for s in schedule.stages if any(map(cache.lacks, s.weights)))
        if (state := cache.saved_state()) and self.paired.restore(state, at_most=next(lacking, 0)):
            reporter.notice(f"Going on with {self.label} from where an earlier run stopped.")
        for name in filter(cache.lacks, cache.types.keys() - schedule.weights):
            with cache.writing(name) as output:
                job = TensorRounding(self._tensors[name], cache.types[name], output)
                job.round_plainly(self._threads)

    def save_at(self, stage: Stage) -> None:
        """Save both models' state at this stage, unless the last save was only just now."""
        if time.monotonic() >= self._next_save:
            self.paired.advance(stage.node_index)
            started = time.monotonic()
            self._cache.save_state(self.paired.state())
            self._next_save = started + _WORK_PER_SAVE * (time.monotonic() - started)

    def round(self, stage: Stage) -> None:
        if todo := {name: self._tensors[name] for name in stage.weights if self._cache.lacks(name)}:
            self.paired.advance(stage.node_index)
            with blas_threads(self._threads):
                inputs = StageInputs(self.paired, stage)
            self._worse += round_stage(todo, inputs, self._cache, self._threads)
            self._with_unused += todo if inputs.unused_matrices else ()

    def report(self, reporter: Reporter) -> None:
        if self._with_unused:
            reporter.notice(
                f"In {self.label}, some experts of {some_of(self._with_unused, 2)} never fired, so "
                "they gain little from --gptq. More text, or more kinds of text, would reach them."
            )
        if self._worse:
            reporter.notice(
                f"In {self.label}, {some_of(self._worse, 2)}: plain rounding, which did better on "
                "held-out text."
            )


def sweep(outputs: Sequence[OutputRounding], reporter: Reporter) -> None:
    """Round every tensor that the outputs' caches lack, in the order of the model's graph.

    They share one pass of the original model. A sweep that was killed keeps every tensor that it
    finished, and runs both models on from its last saved state.
    """
    for output in outputs:
        output.begin(reporter)
    earliest = min((each.paired for each in outputs), key=lambda paired: paired.original.position)
    for output in outputs:
        output.paired.original = earliest.original
    layers = [
        s for s in _layers(earliest.schedule) if s[0].node_index >= earliest.original.position
    ]
    label = f"Rounding {some_of([output.label for output in outputs])}"
    with blas_threads(1), reporter.steps(label, len(layers)) as step:
        for stages in layers:
            due = [each for each in outputs if each.paired.rounded.position <= stages[0].node_index]
            for output in due:
                output.save_at(stages[0])
            for stage, output in product(stages, due):
                output.round(stage)
            step("")
    for output in outputs:
        output.report(reporter)


def _layers(schedule: Schedule) -> Iterator[list[Stage]]:
    for _, stages in groupby(schedule.stages, lambda stage: layer_of(stage.weights[0])):
        yield list(stages)
