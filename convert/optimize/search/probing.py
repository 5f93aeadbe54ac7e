"""Find what an error in some tensors costs at the output, by putting one there and running."""

from collections.abc import Mapping, Sequence

import numpy as np
from gguf import GGMLQuantizationType

from ....measure.corpus import Chunks
from ....measure.imatrix import Importance
from ....measure.runner import require_finite, running
from ....measure.statistics import log_probabilities
from ....model.model_file import ModelFile
from ....native.observer import Observer
from ....options.running import DeviceOptions
from ....quant import kernels
from ....report import Quiet
from ....storage.disk.output import Output
from ....storage.gguf.header import byte_size
from ....storage.tensor import LazyTensor
from ....system.resources import usable_cores
from ....system.threads import run_all
from ..distortion import PROBE_GAIN, PROBE_TYPE, rounded
from .activations import InputProfiles

PROBE_TOKENS = 256
_PASSAGES = 4
_UNSCORED = 4  # the first tokens have no context to speak of
_WEIGHTS_AT_ONCE = 1 << 18


def probe_tokens(chunks: Chunks) -> list[int]:
    """Pick a few passages from all over the text. They run as one, so weights are read once."""
    length = PROBE_TOKENS // _PASSAGES
    starts = np.linspace(0, chunks.size - length, _PASSAGES, dtype=int)
    return [int(token) for start in starts for token in chunks.ravel()[start : start + length]]


class Prober:
    """Runs a scratch copy of a model, with the weights of a few tensors disturbed at a time.

    The copy is changed on the disk and loaded again, so it may be larger than memory, or on a GPU.
    """

    def __init__(
        self,
        copy: ModelFile,
        tensors: Mapping[str, LazyTensor],
        importance: Mapping[str, Importance],
        tokens: Sequence[int],
        devices: DeviceOptions,
    ) -> None:
        self._copy, self._tensors, self._importance = copy, tensors, importance
        self._tokens, self._devices = tokens, devices
        self.inputs = InputProfiles()
        self._reference = self._run(Observer(tensors, self.inputs.see))
        require_finite(self._reference)

    def divergence(self, names: Sequence[str]) -> float:
        """Measure the mean KL divergence when these tensors have the probe's error."""
        self._write(names, disturbed=True)
        pairs = zip(self._reference, self._run(None), strict=True)
        self._write(names, disturbed=False)
        return float(np.mean([np.exp(right) @ (right - found) for right, found in pairs]))

    def _run(self, observer: Observer | None) -> np.ndarray:
        size = len(self._tokens)
        with running(self._copy, self._devices, size, Quiet(), observer=observer) as runner:
            return np.array(list(map(log_probabilities, runner.logits(self._tokens, _UNSCORED))))

    def _write(self, names: Sequence[str], *, disturbed: bool) -> None:
        def write(piece: tuple[str, int, int]) -> None:
            name, start, stop = piece
            tensor, stored = self._tensors[name], self._copy.tensors[name]
            rows, width = tensor.read_float32(start, stop), tensor.shape[-1]
            if disturbed:
                entry = self._importance.get(name)
                columns = entry and entry.of_matrix(start // tensor.shape[-2], width)
                rows = rows + PROBE_GAIN * (rounded(rows, PROBE_TYPE, columns) - rows)
            kind = GGMLQuantizationType(stored.info.type)
            data = kernels.encode(np.ascontiguousarray(rows), GGMLQuantizationType.F32, kind)
            output.write(stored.start + start * byte_size(kind, width), data.data)

        pieces = (
            (name, *span) for name in names for span in self._tensors[name].spans(_WEIGHTS_AT_ONCE)
        )
        with self._copy.path.open("r+b") as file:
            output = Output(file.fileno())
            run_all(write, pieces, self._devices.threads or usable_cores())
