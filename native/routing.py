"""See what the routed experts give, or keep some from being chosen, while llama.cpp runs."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import c_size_t, c_void_p

import numpy as np

from .graph import GgmlTensor
from .libllama import ggml
from .observer import GraphCallback, Observer, Product, array_of

_NODE = re.compile(rb"ffn_moe_(logits|probs|topk|weighted)-(\d+)")
_NEVER = -1e30  # an infinity would make a NaN of some gating functions

SeeOutputs = Callable[[int, np.ndarray, np.ndarray], None]
"""Takes a layer, each token's experts, and what each of those gives, times its routing weight."""


class RoutingObserver(Observer):
    """An `Observer` that also calls `see_outputs` for each layer with experts."""

    def __init__(
        self, weights: Iterable[str], see: Callable[[Product], None], see_outputs: SeeOutputs
    ) -> None:
        super().__init__(weights, see)
        self._see_outputs = see_outputs
        self._chosen: dict[int, np.ndarray] = {}

    def on_node(self, address: int, is_asking: bool) -> bool:
        step, layer = _routing_step(address)
        if step not in (b"topk", b"weighted"):
            return super().on_node(address, is_asking)
        if is_asking:
            return True
        if step == b"topk":
            self._chosen[layer] = array_of(address, np.int32)[0, 0].copy()
        else:
            self._see_outputs(layer, self._chosen.pop(layer), array_of(address, np.float32)[0])
        return True


class ExpertMask(GraphCallback):
    """Has the routers choose as they would if the `removed` experts were not in the model."""

    def __init__(self) -> None:
        super().__init__()
        self.removed: Mapping[int, Sequence[int]] = {}
        """By layer. It may be changed between batches."""

    def on_node(self, address: int, is_asking: bool) -> bool:
        # The logits are masked for a softmax's sum, and its results since a bias may be added.
        step, layer = _routing_step(address)
        if is_asking:
            return step in (b"logits", b"probs") and layer in self.removed
        scores = array_of(address, np.float32).copy()
        scores[..., self.removed[layer]] = _NEVER
        store = ggml("ggml_backend_tensor_set", None, c_void_p, c_void_p, c_size_t, c_size_t)
        store(address, scores.ctypes.data, 0, scores.nbytes)
        return True


def _routing_step(address: int) -> tuple[bytes, int]:
    """Return a node's step in the routing and its layer, or b"" if it is none or has no tokens."""
    node = GgmlTensor.from_address(address)
    found = _NODE.fullmatch(node.name)
    return (found[1], int(found[2])) if found and all(node.sizes) else (b"", 0)
