"""Multiply each 16-bit expert by all its tokens at once, which is over twice as fast as ggml is.

Only calibration does so. `verify` judges a file by llama.cpp as it is.
"""

import numpy as np
from gguf import GGMLQuantizationType

from ..system.blas import blas_threads
from ..system.threads import run_all
from .compute import multiply
from .graph import IS_COMPUTED, GgmlTensor, operation
from .observer import GraphCallback, array_of, is_in_main_memory

_HALVES = {GGMLQuantizationType.F16: np.float16, GGMLQuantizationType.BF16: np.uint16}
_LEAST_ROWS = 8  # for each expert. With fewer, widening its weights costs more than it gains.


class BatchedExperts(GraphCallback):
    """Computes those products in llama.cpp's place, and passes every node on to an observer."""

    def __init__(self, observer: GraphCallback | None, threads: int) -> None:
        super().__init__()
        self._observer, self._threads = observer, threads
        self._routed = operation("MUL_MAT_ID")
        self._is_ours = self._is_observed = False

    def on_node(self, address: int, is_asking: bool) -> bool:
        node, observer = GgmlTensor.from_address(address), self._observer
        if is_asking:
            self._is_observed = bool(observer and observer.on_node(address, True))
            self._is_ours = not self._failure and self._suits(node)
            if self._is_ours:
                node.flags &= ~IS_COMPUTED
            return self._is_ours or self._is_observed
        if self._is_ours:
            node.flags |= IS_COMPUTED  # llama.cpp uses its graph again
            self._multiply(address, node)
        return observer.on_node(address, False) if observer and self._is_observed else True

    def _suits(self, node: GgmlTensor) -> bool:
        if node.op != self._routed or not node.flags & IS_COMPUTED:
            return False
        weight, inputs, ids = map(GgmlTensor.from_address, node.sources[:3])
        return (
            weight.type in _HALVES
            and inputs.type == GGMLQuantizationType.F32
            and ids.sizes[0] * ids.sizes[1] >= _LEAST_ROWS * weight.sizes[2]
            and all(map(is_in_main_memory, (node, weight, inputs)))
        )

    def _multiply(self, address: int, node: GgmlTensor) -> None:
        kind = GGMLQuantizationType(GgmlTensor.from_address(node.sources[0]).type)
        weights = array_of(node.sources[0], _HALVES[kind])[0]
        inputs, outputs = (array_of(each, np.float32)[0] for each in (node.sources[1], address))
        ids = array_of(node.sources[2], np.int32)[0, 0]

        def run(expert: int) -> None:
            tokens, slots = np.nonzero(ids == expert)
            rows = inputs[tokens, slots % inputs.shape[1]]  # a token's experts may share one
            outputs[tokens, slots] = multiply(rows, weights[expert], kind)

        with blas_threads(1):
            run_all(run, iter(np.unique(ids).tolist()), self._threads)
