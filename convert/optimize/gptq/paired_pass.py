"""Run a model and its rounded copy side by side, and see what each gives to a stage's matrices."""

import io
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ....storage.tensor import LazyTensor
from ..replay.replay import Replay, require_in_range
from ..replay.schedule import Schedule, Stage
from .matrix.input_statistics import Activations, PooledInputs

Weights = Callable[[str], LazyTensor]
# Nearly every token attends to a sequence's first, so an error in its value reaches them all. In
# granite that is nine tenths of what errors in values cost, and half of what errors in keys do.
_SINK_WEIGHT = 16
_KEYS_OR_VALUES = re.compile(r"\.attn_(k|v|qkv|kv_a_mqa|kv_b)\.")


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
        sinks: int,
        threads: int,
    ) -> None:
        """The last `validation_count` of the schedule's chunks are not calibrated on.

        The first `sinks` tokens of each chunk are taken for attention sinks.
        """
        self.schedule, self.validation_count, self.sinks = schedule, validation_count, sinks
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
        self._matrix_rows = rounded.matrix_rows(stage.node_index)
        self._residual_error = _residual_error(paired, stage)
        self._results = sum(len(rows.outputs) for rows in self._matrix_rows)
        self._rows_a_chunk = len(self._rounded) // chunks
        self._first_validation = self._rows_a_chunk * (chunks - paired.validation_count)
        self.is_routed = schedule.nodes[stage.node_index].operation == "MUL_MAT_ID"
        is_attended = any(_KEYS_OR_VALUES.search(name) for name in stage.weights)
        self._sinks = paired.sinks * (is_attended and self.matrices == 1)
        is_shared = self._results > len(self._rounded)
        self.pool = self._pool() if is_shared else None
        # The inputs of the experts' last matrices are their own, and the two models route apart.
        self._has_input_error = is_shared or not self.is_routed

    @property
    def matrices(self) -> int:
        return len(self._matrix_rows)

    @property
    def unused_matrices(self) -> int:
        """The number of experts that no token of the calibration reached."""
        return sum(not (rows.inputs < self._first_validation).any() for rows in self._matrix_rows)

    def of(self, matrix: int) -> SplitActivations:
        """Return one matrix's activations."""
        taken, put = self._matrix_rows[matrix]
        cut = np.searchsorted(taken, self._first_validation)
        seen = self._activations(taken[:cut], put[:cut], self._has_input_error and not self.pool)
        return SplitActivations(
            seen.stressed(taken[:cut] % self._rows_a_chunk < self._sinks, _SINK_WEIGHT),
            self._activations(taken[cut:], put[cut:], self._has_input_error),
        )

    def _activations(self, taken: np.ndarray, put: np.ndarray, with_error: bool) -> Activations:
        inputs, input_error, residual_error = self._rounded[taken], None, None
        if with_error:
            input_error = self._original[taken]
            input_error -= inputs
        if (error := self._residual_error) is not None:
            residual_error = error[put // (self._results // len(error))]
        return Activations(inputs, input_error, residual_error).tempered()

    def _pool(self) -> PooledInputs:
        original, inputs = (x[: self._first_validation] for x in (self._original, self._rounded))
        return PooledInputs.of(Activations(inputs.copy(), original - inputs, None).tempered())


def _residual_error(paired: PairedForwardPass, stage: Stage) -> np.ndarray | None:
    """For each token, what the stage's results would have to gain to mend the residual stream."""
    error = None
    for addend, scale in stage.residual.addends:
        original, rounded = (replay.rows(addend) for replay in (paired.original, paired.rounded))
        for values in (original, rounded):
            require_in_range(values, f"The residual stream at {stage.weights[0]}")
        own = (original - rounded) / np.float32(scale)
        error = own if error is None else error + own
    if error is not None and (weights := stage.residual.routing_weights):
        totals = paired.rounded.rows(weights).reshape(len(error), -1).sum(axis=1, keepdims=True)
        error /= np.maximum(totals, 1)
    return error
