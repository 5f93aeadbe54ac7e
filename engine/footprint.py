"""The memory that a model will take, layer by layer, from llama.cpp's dry run."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from ..model.model_file import ModelFile
from ..native.dry_run import DryRun
from ..options.hardware import BATCH_SIZE, EXPERTS
from ..storage.gguf.header import layer_of


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """Sizes in bytes. The output counts as the last layer, and the embeddings are in no layer."""

    dry_run: DryRun
    dense: np.ndarray
    """Each layer's weights, without its routed experts."""
    experts: np.ndarray
    borrowed: int = 0
    """The largest weight of a layer. To read a prompt, a GPU copies the CPU's, one at a time."""
    ubatch_size: int = BATCH_SIZE
    """The size of the batch that `compute` is for."""

    def with_ubatch(self, size: int) -> "Footprint":
        """Return the footprint at another -ub. Nearly all of a batch's buffer grows with it."""
        compute = [each * size // self.ubatch_size for each in self.dry_run.compute]
        return replace(self, dry_run=replace(self.dry_run, compute=compute), ubatch_size=size)

    def caches(self, context: int) -> np.ndarray:
        """Return each layer's cache and recurrent state."""
        return self._at(context, self.dry_run.caches)

    def compute(self, context: int) -> float:
        """Return what each device needs to compute a batch."""
        return float(self._at(context, self.dry_run.compute))

    def working_memory(self, context: int, layers: slice = slice(None)) -> float:
        """Return what a device that holds these layers needs besides their weights."""
        caches = self.caches(context)[layers]
        return caches.sum() + self.compute(context) if caches.size else 0

    def _at(self, context: int, measured: list) -> np.ndarray:
        """Interpolate between the contexts that were measured, and scale up beyond them."""
        sizes = self.dry_run.contexts
        place = float(np.interp(context, sizes, range(len(sizes))))
        below, above = np.array(measured[math.floor(place)]), np.array(measured[math.ceil(place)])
        return (below + (above - below) * (place % 1)) * max(context / sizes[-1], 1)


def footprint(model: ModelFile, dry_run: DryRun, ubatch_size: int | None = None) -> Footprint:
    """Divide a dry run's memory among the layers.

    The dry run has totals for the weights, so each layer's share comes from the header.
    """
    dense, experts = np.zeros((2, len(dry_run.caches[0])))
    unused, borrowed = set(dry_run.unused_tensors), 0
    is_tied = "output.weight" not in model.tensors  # then a GPU gets a copy of the embeddings
    for name, tensor in model.tensors.items():
        if name in unused or (name == "token_embd.weight" and not is_tied):
            continue
        if (layer := layer_of(name)) is None:
            dense[-1] += tensor.size
        elif layer < len(dense):
            (experts if re.search(EXPERTS, name) else dense)[layer] += tensor.size
            borrowed = max(borrowed, tensor.size)
    dense[-1] += dry_run.companions
    return Footprint(
        dry_run=dry_run,
        dense=dense,
        experts=experts,
        borrowed=borrowed,
        ubatch_size=ubatch_size or BATCH_SIZE,
    )
