"""Find the weights that are left to the CPU, and the experts among them that stay on the disk."""

import re

import numpy as np

from ..model.model_file import EMBEDDING, ModelFile
from ..native.experts import DiskExperts, ExpertTensor
from ..options.running import DeviceOptions
from ..storage.gguf.header import layer_of
from .footprint import Footprint
from .main_memory import HostShare, cache_budget

_ROUTED = re.compile(r"blk\.(\d+)\.ffn_(gate_up|gate|up|down)_exps\.weight")
_PREFERENCE = 0.15


def host_share(file: ModelFile, model: Footprint, options: DeviceOptions) -> HostShare:
    """Work out what the flags leave to the CPU."""
    first, experts = _first_offloaded(model, options), np.zeros(len(model.dense))
    for tensor in _routed(file, model, options).values():
        experts[tensor.layer] += tensor.size
    if first == len(model.dense):
        return HostShare(model.dry_run.weights, experts, slice(first))
    weights = sum(file.tensors[name].size for name in _on_the_cpu(file, model, options))
    return HostShare(weights, experts, slice(first))


def disk_experts(
    file: ModelFile, model: Footprint, options: DeviceOptions, share_cached: float | None = None
) -> DiskExperts | None:
    """Describe the CPU's experts, if it has any.

    Their cache takes the free memory, or else a fixed share of their size.
    """
    if not (tensors := _routed(file, model, options)):
        return None
    size = sum(tensor.size for tensor in tensors.values())

    def budget(held: int) -> int:
        free = cache_budget(held)
        return free if share_cached is None else min(free, int(size * share_cached))

    return DiskExperts(tensors, budget, _PREFERENCE * options.hardware.prefer_cached_experts)


def _routed(file: ModelFile, model: Footprint, options: DeviceOptions) -> dict[str, ExpertTensor]:
    found = {}
    for name in _on_the_cpu(file, model, options):
        if parts := _ROUTED.fullmatch(name):
            stored, local = file.tensors[name], file.tensors[name].shard.local
            place = (local.path, local.descriptor, stored.start, stored.size)
            found[name] = ExpertTensor(int(parts[1]), parts[2], *place)
    return found


def _on_the_cpu(file: ModelFile, model: Footprint, options: DeviceOptions) -> list[str]:
    first, output = _first_offloaded(model, options), len(model.dense) - 1
    overrides, unused = options.hardware.overrides, set(model.dry_run.unused_tensors)

    def is_on_the_cpu(name: str) -> bool:
        if device := next((to for pattern, to in overrides if re.search(pattern, name)), None):
            return device.upper() == "CPU"
        layer = layer_of(name)
        return name == EMBEDDING or (output if layer is None else layer) < first

    return [name for name in file.tensors if name not in unused and is_on_the_cpu(name)]


def _first_offloaded(model: Footprint, options: DeviceOptions) -> int:
    layers = options.gpu_layers
    return 0 if layers is None or layers < 0 else max(len(model.dense) - layers, 0)
