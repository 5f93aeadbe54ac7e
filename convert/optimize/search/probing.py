"""Find what an error in some tensors costs at the output, by putting one there and running."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from itertools import groupby, takewhile

import numpy as np

from ....measure.corpus import Chunks
from ....measure.imatrix import Importance
from ....measure.statistics import log_probabilities
from ....storage.gguf.header import layer_of
from ....storage.tensor import LazyTensor
from ....system.blas import blas_threads
from ....system.threads import run_all
from ...content import ModelContent
from ..distortion import PROBE_GAIN, PROBE_TYPE, InputProfile, rounded
from ..replay.replay import Replay, Substitute, require_in_range
from ..replay.schedule import trace_model
from .activations import input_profile
from .sensitivity import Group

PROBE_TOKENS = 256
_PASSAGES = 4
_UNSCORED = 4  # the first tokens have no context to speak of
_AT_ONCE = 8  # probes, each of which holds its logits
_NEAR = 0.15  # of the graph: probes that start within so much of each other run together


def probe_tokens(chunks: Chunks) -> list[int]:
    """Pick a few passages from all over the text. They run as one, so weights are read once."""
    length = PROBE_TOKENS // _PASSAGES
    starts = np.linspace(0, chunks.size - length, _PASSAGES, dtype=int)
    return [int(token) for start in starts for token in chunks.ravel()[start : start + length]]


class Prober:
    """Runs a model with the weights of a few tensors disturbed, several such probes at a time.

    A probe starts at its first layer, from the state that the undisturbed model had there.
    """

    def __init__(
        self,
        content: ModelContent,
        importance: Mapping[str, Importance],
        tokens: Sequence[int],
        threads: int,
    ) -> None:
        self._tensors, self._importance, self._threads = content.tensors, importance, threads
        self._schedule = schedule = trace_model(content, np.array([tokens], np.int32))
        self._first_use = {node.weight: at for at, node in reversed([*enumerate(schedule.nodes)])}
        self._states: dict[int, dict[int, np.ndarray]] = {0: {}}
        self.inputs: dict[str, InputProfile] = {}
        """The profile of each matrix's inputs."""
        replay = Replay(schedule, self._tensors.__getitem__, threads)
        with blas_threads(1):
            for _, layer in groupby(schedule.matmuls.items(), lambda each: layer_of(each[1])):
                for place, (index, name) in enumerate(layer):
                    replay.advance(index)
                    if place == 0:
                        self._states[index] = {
                            at: np.copy(data) for at, data in replay.held.items()
                        }
                    require_in_range(
                        rows := replay.rows(schedule.source(index, 1)), f"The input of {name}"
                    )
                    self.inputs[name] = input_profile(rows)
            (logits,) = self._logits(replay)
        self._reference = list(map(log_probabilities, logits))

    def next_batch(self, groups: Sequence[Group]) -> list[Group]:
        """Pick the groups that start earliest, as many as are best probed together."""
        ordered = sorted(groups, key=self._start)[:_AT_ONCE]
        last = self._start(ordered[0]) + _NEAR * len(self._schedule.nodes)
        return list(takewhile(lambda group: self._start(group) <= last, ordered))

    def divergences(self, groups: Sequence[Group]) -> list[float]:
        """Measure for each group the mean KL divergence when its tensors have the probe's error."""
        substitutes = {
            name: Substitute(chunk, self._disturbed(name))
            for chunk, group in enumerate(groups)
            for name in group
        }
        schedule = self._schedule.repeated(len(groups))
        replay = Replay(schedule, self._tensors.__getitem__, self._threads, substitutes)
        replay.position = min(map(self._start, groups))
        state = self._states[replay.position]
        replay.held = {at: np.repeat(data, len(groups), axis=0) for at, data in state.items()}
        with blas_threads(1):
            logits, found = self._logits(replay), [0.0] * len(groups)

            def compare(chunk: int) -> None:
                pairs = zip(self._reference, map(log_probabilities, logits[chunk]), strict=True)
                found[chunk] = float(np.mean([np.exp(p) @ (p - q) for p, q in pairs]))

            run_all(compare, iter(range(len(groups))), self._threads)
        return found

    def _start(self, group: Group) -> int:
        """The last saved state in which none of the group's tensors has been used."""
        starts, last = [*self._states], len(self._schedule.nodes)
        first = min(self._first_use.get(name, last) for name in group)
        # A matmul's weight is the node just before it.
        return starts[bisect(starts, first + (first + 1 in self._schedule.matmuls)) - 1]

    def _logits(self, replay: Replay) -> np.ndarray:
        replay.advance(end := len(self._schedule.nodes))
        logits = replay.rows(end - 1)
        return logits.reshape(-1, PROBE_TOKENS, logits.shape[-1])[:, _UNSCORED:]

    def _disturbed(self, name: str) -> LazyTensor:
        tensor, entry = self._tensors[name], self._importance.get(name)
        height, width = tensor.shape[-2:]

        def read(start: int, stop: int) -> np.ndarray:
            rows, columns = (
                tensor.read_float32(start, stop),
                entry and entry.of_matrix(start // height, width),
            )
            return rows + PROBE_GAIN * (rounded(rows, PROBE_TYPE, columns) - rows)

        return tensor.derive(read)
