"""What the order of a traced graph implies."""

import struct
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from gguf import GGMLQuantizationType

from ....measure.corpus import Chunks
from ....native.trace import Trace, record_trace
from ....storage.gguf.header import lay_out, stand_in
from ...content import ModelContent


class Residual(NamedTuple):
    """Where the result of a matmul goes, as far as that is known when it is computed."""

    addends: list[tuple[int, float]]
    """Each value that the result is added to, and what it has been scaled by until then."""
    routing_weights: int | None = None
    """What each expert's result is multiplied by, before a token's results are summed."""


class Stage(NamedTuple):
    """The matmuls that multiply the same input, such as a layer's queries, keys and values."""

    node_index: int
    """That of the first matmul."""
    weights: list[str]
    residual: Residual
    """Only a lone matmul has addends."""


class Schedule:
    """Where a trace multiplies by weights, and how long its values live."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.nodes = trace, trace.nodes

    @cached_property
    def matmuls(self) -> dict[int, str]:
        """The node indices of the multiplications by a whole weight, and the weight's name."""
        return {
            index: name
            for index, node in enumerate(self.nodes)
            if node.operation in ("MUL_MAT", "MUL_MAT_ID")
            and (name := self.nodes[self.source(index, 0)].weight)
            and self.nodes[self.source(index, 1)].tensor.type == GGMLQuantizationType.F32
            and self.nodes[self.source(index, 0)].shape[0] == 1
        }

    @property
    def weights(self) -> frozenset[str]:
        """The names of the weights that are multiplied by, which GPTQ can round."""
        return frozenset(self.matmuls.values())

    @cached_property
    def last_use(self) -> dict[int, int]:
        """For each owner of memory, the last node that needs it. The logits outlast them all."""
        uses = {owner: index for index in range(len(self.nodes)) for owner in self.owners(index)}
        return uses | {self.nodes[-1].owner: len(self.nodes)}

    @cached_property
    def stages(self) -> list[Stage]:
        """The matmuls, grouped by their input. A weight that is used twice is in its first only."""
        first = {name: index for index, name in reversed(self.matmuls.items())}
        alike: dict[object, list[int]] = {}
        for index in sorted(first.values()):
            weight, *inputs = self.nodes[index].sources
            alike.setdefault((self.nodes[weight or 0].shape[1], *inputs), []).append(index)
        return [
            Stage(
                index,
                [self.matmuls[each] for each in (index, *others)],
                Residual([]) if others else self._residual(index),
            )
            for index, *others in alike.values()
        ]

    def repeated(self, count: int) -> "Schedule":
        """Return the schedule of this one's chunks, so many times over."""
        return Schedule(Trace(self.nodes, self.trace.inputs * count))

    def peak_bytes(self, stop: int) -> int:
        """Return the most that one chunk's values take at any matmul before `stop`."""
        changes, born = [0] * (len(self.nodes) + 2), {}
        for index in range(len(self.nodes)):
            born |= dict.fromkeys(self.owners(index) - born.keys(), index)
        for owner, index in born.items():
            if not self.nodes[owner].weight:
                changes[index] += self.nodes[owner].size
                changes[self.last_use[owner] + 1] -= self.nodes[owner].size
        live = list(accumulate(changes))
        return max((live[index] for index in self.matmuls if index < stop), default=0)

    def source(self, index: int, operand: int) -> int:
        source = self.nodes[index].sources[operand]
        assert source is not None
        return source

    def owners(self, index: int) -> set[int]:
        """Return the nodes whose memory this one reads or writes."""
        node = self.nodes[index]
        used = (index, *node.sources) if node.operation else ()
        return {self.nodes[at].owner for at in used if at is not None}

    def _residual(self, matmul: int) -> Residual:
        """Follow the result through sums and scalings. Its last use is the one that carries it."""
        nodes, value, scale = self.nodes, matmul, 1.0
        addends, routing_weights = [], None
        is_routed = nodes[matmul].operation == "MUL_MAT_ID"
        while value < (user := self.last_use[nodes[value].owner]) < len(nodes):
            node = nodes[user]
            known = [at for at in node.sources if at is not None and at < matmul]
            if node.operation == "SCALE":
                scale *= struct.unpack_from("f", node.tensor.op_parameters)[0]
            elif node.operation == "MUL" and is_routed and value == matmul and known:
                routing_weights = known[0]
            elif node.operation == "ADD" and (routing_weights or not is_routed) and scale:
                whole = (
                    at for at in known if nodes[at].operation and nodes[at].shape == node.shape
                )
                addends += [(at, scale) for at in whole]
            else:
                break
            value = user
        return Residual(addends, routing_weights)


def trace_model(content: ModelContent, chunks: Chunks) -> Schedule:
    """Trace the graph that llama.cpp builds for these chunks. No weight is read."""
    shapes = ((name, tensor.shape) for name, tensor in content.tensors.items())
    infos = lay_out((name, shape, GGMLQuantizationType.F32) for name, shape in shapes)
    with stand_in(content.metadata, infos) as path:
        return Schedule(record_trace(path, chunks))
