"""What the order of a traced graph implies."""

from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from gguf import GGMLQuantizationType

from ....native.trace import Trace


class Stage(NamedTuple):
    """The matmuls that multiply the same input, such as a layer's queries, keys and values."""

    node_index: int
    """That of the first matmul."""
    weights: list[str]
    addends: list[int]
    """The values that are known by then, and that a lone matmul's result is added to."""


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
        """For each owner of memory, the last node that needs it."""
        return {owner: index for index in range(len(self.nodes)) for owner in self.owners(index)}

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
                [] if others else self._addends(index),
            )
            for index, *others in alike.values()
        ]

    def peak_bytes(self, stop: int) -> int:
        """Return the most that one chunk's values take at any matmul before `stop`."""
        changes, born = [0] * (len(self.nodes) + 1), {}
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

    @cached_property
    def _sums(self) -> dict[int, tuple[int, int]]:
        """For each value that is added to another: that other one, and the sum."""
        return {
            self.source(index, side): (self.source(index, 1 - side), index)
            for index, node in enumerate(self.nodes)
            if node.operation == "ADD"
            for side in (0, 1)
        }

    def _addends(self, matmul: int) -> list[int]:
        found, value = [], matmul
        while value in self._sums:
            other, value = self._sums[value]
            node = self.nodes[other]
            if other < matmul and node.operation and node.shape == self.nodes[matmul].shape:
                found.append(other)
        return found
