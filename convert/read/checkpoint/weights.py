"""Hand a checkpoint's tensors to a family, and check that none is left over."""

from collections.abc import Mapping

import numpy as np

from ....report import GlmtoolError, MismatchError, NeedsOptionError, NotFoundError, some_of
from ....storage.tensor import LazyTensor

_USE_OWN_CONFIG = "Use the config that was saved with these weights."


class Weights:
    """A checkpoint's tensors, each of which must be taken or dropped by name."""

    def __init__(self, tensors: Mapping[str, LazyTensor], location: str) -> None:
        self._tensors, self._location = tensors, location
        self._unused = set(tensors)
        self.remedies: dict[str, str] = {}
        """By prefix: the option of `convert` that helps if such a tensor is missing or wrong."""

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def shape(self, name: str) -> tuple[int, ...]:
        """The stored shape, for a tensor that tools save in more than one."""
        if name not in self._tensors:
            cause = f"{self._location} has no tensor {name}, which its config.json calls for."
            raise self._with_option(name, NotFoundError(cause))
        return self._tensors[name].shape

    def take(self, name: str, *shape: int) -> LazyTensor:
        """The tensor, which must have the shape that the config implies."""
        if (found := self.shape(name)) != shape:
            origin = self._tensors[name].origin
            cause = f"{origin} has shape {list(found)}, and config.json implies {list(shape)}."
            raise self._with_option(name, MismatchError(cause, _USE_OWN_CONFIG))
        self._unused.discard(name)
        return self._tensors[name]

    def drop(self, prefix: str | tuple[str, ...]) -> int:
        """Drop the tensors whose names have this prefix, and return how many there were."""
        dropped = {name for name in self._unused if name.startswith(prefix)}
        self._unused -= dropped
        return len(dropped)

    def require_all_used(self, prefix: str | tuple[str, ...] = "") -> None:
        """Refuse tensors with this prefix that were neither taken nor dropped."""
        if unused := [name for name in self._unused if name.startswith(prefix)]:
            raise MismatchError(
                f"{self._location} has tensors with no place in the model that its "
                f"config.json describes: {some_of(sorted(unused))}. "
                "Leaving them out could change what it computes."
            )

    def _with_option(self, name: str, error: GlmtoolError) -> GlmtoolError:
        for prefix, remedy in self.remedies.items():
            if name.startswith(prefix):
                return NeedsOptionError(error.cause, f"{error.remedy} {remedy}".lstrip())
        return error


class PlaceholderWeights(Weights):
    """Supplies an empty tensor for every required name, to list what a config calls for."""

    def __init__(self) -> None:
        super().__init__({}, "")

    def shape(self, name: str) -> tuple[int, ...]:
        return ()

    def take(self, name: str, *shape: int) -> LazyTensor:
        return LazyTensor(origin=name, shape=shape, read=lambda start, stop: np.empty(0))
