"""Run a model and its rounded twin side by side, and see what each gives to a stage's matrices."""

import io
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from ....storage.tensor import LazyTensor
from .matrix.input_statistics import Pool, Samples
from .replay import Replay, Usage, require_in_range
from .schedule import Schedule, Stage

Weights = Callable[[str], LazyTensor]


class Split(NamedTuple):
    """The tokens that a matrix is fitted to, and those that judge the result."""

    calibrating: Samples
    held_out: Samples


class Twins:
    """Both models, stopped at the same place."""

    def __init__(
        self, schedule: Schedule, original: Weights, rounded: Weights, held_out: int, threads: int
    ) -> None:
        """The last `held_out` of the schedule's chunks are not calibrated on."""
        self.schedule, self.held_out = schedule, held_out
        self.original = Replay(schedule, original, threads)
        self.rounded = Replay(schedule, rounded, threads)

    def advance(self, stop: int) -> None:
        self.original.advance(stop)
        self.rounded.advance(stop)

    def state(self) -> memoryview:
        """All that `restore` needs to go on from here."""
        held = {
            f"{side} {owner}": data
            for side, replay in enumerate((self.original, self.rounded))
            for owner, data in replay.held.items()
        }
        np.savez(file := io.BytesIO(), allow_pickle=False, position=self.rounded.position, **held)
        return file.getbuffer()

    def restore(self, state: bytes, *, at_most: int) -> bool:
        """False if the state is from past that place, and so of no use."""
        arrays, replays = dict(np.load(io.BytesIO(state))), (self.original, self.rounded)
        if (position := int(arrays.pop("position"))) > at_most:
            return False
        self.original.position = self.rounded.position = position
        for name, data in arrays.items():
            side, owner = map(int, name.split())
            replays[side].held[owner] = data
        return True


class StageInputs:
    """The inputs of the stage that the twins have reached."""

    def __init__(self, twins: Twins, stage: Stage) -> None:
        schedule, original, rounded = twins.schedule, twins.original, twins.rounded
        source, chunks = schedule.source(stage.place, 1), len(schedule.trace.inputs)
        self._original, self._rounded = original.rows(source), rounded.rows(source)
        for values in (self._original, self._rounded):
            require_in_range(values, f"The input of {stage.weights[0]}")
        for addend, replay in product(stage.addends, (original, rounded)):
            require_in_range(replay.rows(addend), f"The residual stream at {stage.weights[0]}")
        self._usages = list(
            zip(original.usages(stage.place), rounded.usages(stage.place), strict=True)
        )
        drifts = [original.rows(addend) - rounded.rows(addend) for addend in stage.addends]
        self._drift = np.sum(drifts, axis=0) if drifts else None
        self._first_held_out = len(self._rounded) // chunks * (chunks - twins.held_out)
        # The experts' last matrices have inputs of their own, which are in no way alike.
        is_shared = sum(len(ours.inputs) for _, ours in self._usages) > len(self._rounded)
        self.pool = self._pool() if is_shared else None

    @property
    def matrices(self) -> int:
        return len(self._usages)

    @property
    def unused_matrices(self) -> int:
        """The number of experts that no token of the calibration reached."""
        return sum(not (ours.inputs < self._first_held_out).any() for _, ours in self._usages)

    def of(self, matrix: int) -> Split:
        """A token that only the rounded model sends to an expert has no gap."""
        theirs, ours = self._usages[matrix]
        inputs = self._rounded[ours.inputs]
        gaps = self._original[_counterparts(ours, theirs)] - inputs
        gaps[~np.isin(ours.tokens, theirs.tokens)] = 0
        drift = None if self._drift is None else self._drift[ours.outputs]
        samples = Samples(inputs, gaps, drift).tempered()
        cut = np.searchsorted(ours.inputs, self._first_held_out)
        return Split(samples.part(slice(cut)), samples.part(slice(cut, None)))

    def _pool(self) -> Pool:
        inputs = self._rounded[: self._first_held_out]
        return Pool.of(Samples(inputs.copy(), np.zeros_like(inputs), None).tempered())


def _counterparts(ours: Usage, theirs: Usage) -> np.ndarray:
    """For each of our rows, the other run's row of the same token. Any row, if it has none."""
    return np.append(theirs.inputs, 0)[np.searchsorted(theirs.tokens, ours.tokens)]
