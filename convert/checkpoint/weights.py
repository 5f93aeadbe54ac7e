"""A checkpoint's tensors, each of which must be taken or dropped by name."""

from collections.abc import Mapping

import numpy as np

from ...report import some_of
from ...report.errors import MismatchError, NotFoundError
from ...storage.tensor import LazyTensor


class Weights:
    def __init__(self, tensors: Mapping[str, LazyTensor], location: str) -> None:
        self._tensors, self._location = tensors, location
        self._unused = set(tensors)
        self.remedies: dict[str, str] = {}
        """What else to suggest when a tensor with this prefix is missing or misshapen."""

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def shape(self, name: str) -> tuple[int, ...]:
        """For a tensor that tools save in more than one shape."""
        if name not in self._tensors:
            raise NotFoundError(
                f"{self._location} has no tensor {name}, which its config.json calls for."
                + self._remedy(name)
            )
        return self._tensors[name].shape

    def take(self, name: str, *shape: int) -> LazyTensor:
        """The tensor, which must have the shape that the config implies."""
        if (found := self.shape(name)) != shape:
            raise MismatchError(
                f"{self._tensors[name].origin} has shape {list(found)}, and config.json implies "
                f"{list(shape)}. Use the config that was saved with these weights."
                + self._remedy(name)
            )
        self._unused.discard(name)
        return self._tensors[name]

    def drop(self, prefix: str) -> int:
        """Returns how many tensors had that prefix."""
        dropped = {name for name in self._unused if name.startswith(prefix)}
        self._unused -= dropped
        return len(dropped)

    def require_all_used(self) -> None:
        if self._unused:
            raise MismatchError(
                f"{self._location} has tensors with no place in the model that its "
                f"config.json describes: {some_of(sorted(self._unused))}. "
                "Leaving them out could change what it computes."
            )

    def _remedy(self, name: str) -> str:
        return "".join(
            f" {text}" for start, text in self.remedies.items() if name.startswith(start)
        )


class PlaceholderWeights(Weights):
    """Has whatever it is asked to give and nothing optional, to show what a config calls for."""

    def __init__(self) -> None:
        super().__init__({}, "")

    def shape(self, name: str) -> tuple[int, ...]:
        return ()

    def take(self, name: str, *shape: int) -> LazyTensor:
        return LazyTensor(origin=name, shape=shape, read=lambda start, stop: np.empty(0))
