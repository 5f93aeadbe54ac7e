"""Run a model and its rounded copy side by side, and see what each gives to a stage's matrices."""

import io
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from ....storage.tensor import LazyTensor
from .matrix.input_statistics import Activations, PooledInputs
from .replay import MatrixRows, Replay, require_in_range
from .schedule import Schedule, Stage

Weights = Callable[[str], LazyTensor]


class SplitActivations(NamedTuple):
    """The tokens that a matrix is fitted to, and those that judge the result."""

    calibrating: Activations
    validation: Activations


class PairedForwardPass:
    """The original model and the rounded one, stopped at the same node."""

    def __init__(
        self,
        schedule: Schedule,
        original: Weights,
        rounded: Weights,
        validation_count: int,
        threads: int,
    ) -> None:
        """The last `validation_count` of the schedule's chunks are not calibrated on."""
        self.schedule, self.validation_count = schedule, validation_count
        self.original = Replay(schedule, original, threads)
        self.rounded = Replay(schedule, rounded, threads)

    def advance(self, stop: int) -> None:
        """Compute the nodes before `stop` in both models."""
        self.original.advance(stop)
        self.rounded.advance(stop)

    def state(self) -> memoryview:
        """Return all that `restore` needs to go on from here."""
        held = {
            f"{side} {owner}": data
            for side, replay in enumerate((self.original, self.rounded))
            for owner, data in replay.held.items()
        }
        np.savez(file := io.BytesIO(), allow_pickle=False, position=self.rounded.position, **held)
        return file.getbuffer()

    def restore(self, state: bytes, *, at_most: int) -> bool:
        """Go back to a saved state. Returns False if it is past `at_most`, and so of no use."""
        arrays, replays = dict(np.load(io.BytesIO(state))), (self.original, self.rounded)
        if (position := int(arrays.pop("position"))) > at_most:
            return False
        self.original.position = self.rounded.position = position
        for name, data in arrays.items():
            side, owner = map(int, name.split())
            replays[side].held[owner] = data
        return True


class StageInputs:
    """The inputs of the stage that both models have reached."""

    def __init__(self, paired: PairedForwardPass, stage: Stage) -> None:
        schedule, original, rounded = paired.schedule, paired.original, paired.rounded
        source, chunks = schedule.source(stage.node_index, 1), len(schedule.trace.inputs)
        self._original, self._rounded = original.rows(source), rounded.rows(source)
        for values in (self._original, self._rounded):
            require_in_range(values, f"The input of {stage.weights[0]}")
        for addend, replay in product(stage.addends, (original, rounded)):
            require_in_range(replay.rows(addend), f"The residual stream at {stage.weights[0]}")
        self._matrix_rows = list(
            zip(
                original.matrix_rows(stage.node_index),
                rounded.matrix_rows(stage.node_index),
                strict=True,
            )
        )
        errors = [original.rows(addend) - rounded.rows(addend) for addend in stage.addends]
        self._residual_error = np.sum(errors, axis=0) if errors else None
        self._first_validation = len(self._rounded) // chunks * (chunks - paired.validation_count)
        # The experts' last matrices have inputs of their own, which are in no way alike.
        is_shared = sum(len(ours.inputs) for _, ours in self._matrix_rows) > len(self._rounded)
        self.pool = self._pool() if is_shared else None

    @property
    def matrices(self) -> int:
        return len(self._matrix_rows)

    @property
    def unused_matrices(self) -> int:
        """The number of experts that no token of the calibration reached."""
        return sum(
            not (ours.inputs < self._first_validation).any() for _, ours in self._matrix_rows
        )

    def of(self, matrix: int) -> SplitActivations:
        """Return one matrix's activations.

        A token that only the rounded model sends to an expert has no input error.
        """
        theirs, ours = self._matrix_rows[matrix]
        inputs = self._rounded[ours.inputs]
        input_error = self._original[_counterparts(ours, theirs)] - inputs
        input_error[~np.isin(ours.tokens, theirs.tokens)] = 0
        residual_error = (
            None if self._residual_error is None else self._residual_error[ours.outputs]
        )
        samples = Activations(inputs, input_error, residual_error).tempered()
        cut = np.searchsorted(ours.inputs, self._first_validation)
        return SplitActivations(samples.part(slice(cut)), samples.part(slice(cut, None)))

    def _pool(self) -> PooledInputs:
        inputs = self._rounded[: self._first_validation]
        return PooledInputs.of(Activations(inputs.copy(), np.zeros_like(inputs), None).tempered())


def _counterparts(ours: MatrixRows, theirs: MatrixRows) -> np.ndarray:
    """For each of our rows, the other run's row of the same token. Any row, if it has none."""
    return np.append(theirs.inputs, 0)[np.searchsorted(theirs.tokens, ours.tokens)]
