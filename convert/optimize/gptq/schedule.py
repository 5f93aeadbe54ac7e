"""What the order of a traced graph implies."""

from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from gguf import GGMLQuantizationType

from ....native.trace import Trace


class Stage(NamedTuple):
    """The products that multiply the same input, such as a layer's queries, keys and values."""

    place: int
    """That of the first product."""
    weights: list[str]
    addends: list[int]
    """The values that are known by then, and that a lone product's result is added to."""


class Schedule:
    """Where a trace multiplies by weights, and how long its values live."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.nodes = trace, trace.nodes

    @cached_property
    def products(self) -> dict[int, str]:
        """The places of the multiplications by a whole weight, and the weight's name."""
        return {
            place: name
            for place, node in enumerate(self.nodes)
            if node.operation in ("MUL_MAT", "MUL_MAT_ID")
            and (name := self.nodes[self.source(place, 0)].weight)
            and self.nodes[self.source(place, 1)].tensor.type == GGMLQuantizationType.F32
            and self.nodes[self.source(place, 0)].shape[0] == 1
        }

    @property
    def weights(self) -> frozenset[str]:
        """The names of the weights that are multiplied by, which GPTQ can round."""
        return frozenset(self.products.values())

    @cached_property
    def last_use(self) -> dict[int, int]:
        """For each owner of memory, the last place that needs it."""
        return {owner: place for place in range(len(self.nodes)) for owner in self.owners(place)}

    @cached_property
    def stages(self) -> list[Stage]:
        """A weight that is multiplied by twice is in the first stage only."""
        first = {name: place for place, name in reversed(self.products.items())}
        alike: dict[object, list[int]] = {}
        for place in sorted(first.values()):
            weight, *inputs = self.nodes[place].sources
            alike.setdefault((self.nodes[weight or 0].shape[1], *inputs), []).append(place)
        return [
            Stage(
                place,
                [self.products[each] for each in (place, *others)],
                [] if others else self._addends(place),
            )
            for place, *others in alike.values()
        ]

    def peak_bytes(self, stop: int) -> int:
        """The most that one chunk's values take at any product before `stop`."""
        changes, born = [0] * (len(self.nodes) + 1), {}
        for place in range(len(self.nodes)):
            born |= dict.fromkeys(self.owners(place) - born.keys(), place)
        for owner, place in born.items():
            if not self.nodes[owner].weight:
                changes[place] += self.nodes[owner].size
                changes[self.last_use[owner] + 1] -= self.nodes[owner].size
        live = list(accumulate(changes))
        return max((live[place] for place in self.products if place < stop), default=0)

    def source(self, place: int, index: int) -> int:
        source = self.nodes[place].sources[index]
        assert source is not None
        return source

    def owners(self, place: int) -> set[int]:
        """Whose memory computing this node reads or writes."""
        node = self.nodes[place]
        used = (place, *node.sources) if node.operation else ()
        return {self.nodes[at].owner for at in used if at is not None}

    @cached_property
    def _sums(self) -> dict[int, tuple[int, int]]:
        """For each value that is added to another: that other one, and the sum."""
        return {
            self.source(place, side): (self.source(place, 1 - side), place)
            for place, node in enumerate(self.nodes)
            if node.operation == "ADD"
            for side in (0, 1)
        }

    def _addends(self, product: int) -> list[int]:
        found, value = [], product
        while value in self._sums:
            other, value = self._sums[value]
            node = self.nodes[other]
            if other < product and node.operation and node.shape == self.nodes[product].shape:
                found.append(other)
        return found
