"""Copy the graph that llama.cpp builds for a chunk of tokens, and compute its nodes singly."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from ctypes import addressof, c_size_t, c_void_p, string_at
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..options.hardware import Hardware
from .compute import compute_node
from .context import BatchToken, Context
from .graph import IS_COMPUTED, GgmlTensor, operation_of
from .libllama import ggml
from .model import Model
from .observer import GraphCallback

_ONLY_VIEWS = ("NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE")


@dataclass(frozen=True)
class Node:
    """A tensor of the graph. It names others by their places in the trace."""

    tensor: GgmlTensor
    """A copy, without its pointers."""
    operation: str | None
    """None if there is nothing to compute."""
    sources: tuple[int | None, ...]
    owner: int
    """The node whose memory it is in. That is its own place unless it is a view."""
    size: int
    weight: str | None

    @property
    def shape(self) -> tuple[int, ...]:
        """Four dimensions, outermost first."""
        return tuple(self.tensor.sizes[::-1])


@dataclass(frozen=True)
class Trace:
    """A model's graph in the order in which it is computed, and its inputs for some chunks."""

    nodes: list[Node]
    inputs: list[dict[int, bytes]]
    """For each chunk, the bytes that leaves start with. The rest, such as the cache, are zeros."""


def record_trace(path: Path, chunks: np.ndarray) -> Trace:
    """Record a model's graph, and its inputs for each chunk.

    Only the file's header is read. Each row of `chunks` is a sequence of tokens.
    """
    size, recorder, inputs, shared = chunks.shape[1], _Recorder(), [], {}
    nodes: list[Node] = []
    hardware = Hardware(repack=False, ubatch_size=size)
    with (
        closing(Model(path, gpu_layers=0, hardware=hardware, is_weightless=True)) as model,
        closing(Context(model, size, 1, observer=recorder)) as context,
    ):
        assert model.unread
        weights = {address: name for name, address in model.unread.addresses.items()}
        for chunk in chunks.tolist():
            context.memory.trim(0, 0)
            context.decode([BatchToken(0, n, token, True) for n, token in enumerate(chunk)])
            addresses = recorder.take()
            nodes = nodes or _copy(addresses, weights)
            # Most inputs, such as the mask, are the same for every chunk.
            found = _leaves(addresses, nodes).items()
            inputs.append({place: shared.setdefault(data, data) for place, data in found})
    return Trace(nodes, inputs)


class _Recorder(GraphCallback):
    """Notes each node, and keeps llama.cpp from computing it."""

    def __init__(self) -> None:
        super().__init__()
        self._flags: dict[int, int] = {}

    def on_node(self, address: int, is_asking: bool) -> bool:
        node = GgmlTensor.from_address(address)
        self._flags[address] = node.flags
        node.flags &= ~IS_COMPUTED
        return False

    def take(self) -> list[int]:
        """The addresses of the last batch's tensors, each leaf just before its first use."""
        ordered: dict[int, None] = {}
        for address, flags in self._flags.items():
            node = GgmlTensor.from_address(address)
            node.flags = flags  # llama.cpp uses its graph again
            ordered |= dict.fromkeys(filter(None, (*node.sources, node.view_source, address)))
        self._flags.clear()
        return list(ordered)


def _copy(addresses: list[int], weights: Mapping[int, str]) -> list[Node]:
    places, nodes = {address: place for place, address in enumerate(addresses)}, []
    for address in addresses:
        tensor = GgmlTensor.from_buffer_copy(GgmlTensor.from_address(address))
        operation = operation_of(tensor)
        size = ggml("ggml_nbytes", c_size_t, c_void_p)(address)
        is_computed = size and tensor.flags & IS_COMPUTED and operation not in _ONLY_VIEWS
        sources, owner = tuple(map(places.get, tensor.sources)), tensor.view_source or address
        tensor.buffer = tensor.view_source = tensor.data = tensor.extra = None
        tensor.sources = type(tensor.sources)()
        operation = operation if is_computed else None
        nodes.append(Node(tensor, operation, sources, places[owner], size, weights.get(address)))
    return nodes


def _leaves(addresses: list[int], nodes: list[Node]) -> dict[int, bytes]:
    needed = {nodes[at].owner for n in nodes if n.operation for at in n.sources if at is not None}
    found = {}
    for place, (address, node) in enumerate(zip(addresses, nodes, strict=True)):
        if place in needed and not (node.operation or node.weight):
            data = string_at(GgmlTensor.from_address(address).data, node.size)
            if np.frombuffer(data, np.uint8).any():
                found[place] = data
    return found


def compute(nodes: Sequence[Node], place: int, memory: Mapping[int, np.ndarray]) -> None:
    """Compute one node with ggml's own kernel, on this thread. `memory` has each owner's bytes."""

    def placed(at: int) -> GgmlTensor:
        tensor = GgmlTensor.from_buffer_copy(nodes[at].tensor)
        tensor.data = memory[nodes[at].owner].ctypes.data + tensor.view_offset
        return tensor

    node = placed(place)
    sources = [None if at is None else placed(at) for at in nodes[place].sources]
    node.sources[:] = [None if source is None else addressof(source) for source in sources]
    compute_node(node)
