"""See the input of each multiplication by a weight, through llama.cpp's evaluation callback."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from ctypes import CFUNCTYPE, c_bool, c_char, c_size_t, c_void_p
from typing import NamedTuple

import numpy as np

from .graph import GgmlTensor, operation
from .libllama import ggml

_F32 = 0  # ggml_type


class Product(NamedTuple):
    """One multiplication by a weight. Its arrays are valid only during the callback."""

    weight: str
    matrices: tuple[int, int]
    """How many matrices the weight holds, along its two outer dimensions."""
    inputs: np.ndarray
    """Four dimensions, outermost first. With experts: 1, tokens, experts used or 1, columns."""
    experts: np.ndarray | None
    """The experts that each token was routed to."""


class GraphCallback(ABC):
    """What a context calls for each node of its graph."""

    def __init__(self) -> None:
        self._failure: BaseException | None = None
        self.callback = CFUNCTYPE(c_bool, c_void_p, c_bool, c_void_p)(self._guarded)

    @abstractmethod
    def on_node(self, address: int, is_asking: bool) -> bool:
        """Handle one node.

        llama.cpp first asks whether we want a node, and calls again once it is computed.
        """

    def raise_failure(self) -> None:
        """Raise the error that `on_node` met, if any.

        An exception cannot pass through C, so it waits for the end of the batch.
        """
        if failure := self._failure:
            self._failure = None
            raise failure

    def _guarded(self, address: int, is_asking: bool, _user_data: int) -> bool:
        try:
            return self.on_node(address, is_asking)
        except BaseException as error:
            self._failure = self._failure or error
            return not is_asking


class Observer(GraphCallback):
    """Calls `see` with the input of every multiplication by one of the named weights."""

    def __init__(self, weights: Iterable[str], see: Callable[[Product], None]) -> None:
        super().__init__()
        self._weights, self._see = frozenset(weights), see
        self._plain, self._routed = operation("MUL_MAT"), operation("MUL_MAT_ID")

    def on_node(self, address: int, is_asking: bool) -> bool:
        node = GgmlTensor.from_address(address)
        if node.op != self._plain and node.op != self._routed:
            return False
        weight, inputs = (GgmlTensor.from_address(source) for source in node.sources[:2])
        # A weight that was copied to a GPU for this batch is called CUDA0#NAME#0.
        name = (weight.name.split(b"#")[1:] or [weight.name])[0].decode(errors="replace")
        if is_asking:
            return name in self._weights and inputs.type == _F32 and not self._failure
        experts = array_of(node.sources[2], np.int32)[0, 0] if node.op == self._routed else None
        matrices = weight.sizes[3], weight.sizes[2]
        self._see(Product(name, matrices, array_of(node.sources[1], np.float32), experts))
        return True


def array_of(address: int, dtype: type) -> np.ndarray:
    """Return a computed node's values in four dimensions. They are valid during the callback."""
    tensor = GgmlTensor.from_address(address)
    size = ggml("ggml_nbytes", c_size_t, c_void_p)(address)
    if is_in_main_memory(tensor):
        data = (c_char * size).from_address(tensor.data)
    else:
        data = (c_char * size)()
        fetch = ggml("ggml_backend_tensor_get", None, c_void_p, c_void_p, c_size_t, c_size_t)
        fetch(address, data, 0, size)
    return np.ndarray(tensor.sizes[::-1], dtype, data, strides=tensor.strides[::-1])


def is_in_main_memory(tensor: GgmlTensor) -> bool:
    """True if a tensor's data can be read where it is, in ggml's plain layout."""
    return ggml("ggml_backend_buffer_is_host", c_bool, c_void_p)(tensor.buffer)
