"""Turn a placement on the GPUs and the workers into llama.cpp's flags, and say what was chosen."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from ..native import devices
from ..native.devices import Gpu
from ..native.libllama import OutOfMemoryError
from ..native.model import Model
from ..options.running import DeviceOptions
from ..report import Reporter, human_size
from .context_size import roomy_context
from .devices import on_the_cpu, usable_gpus
from .footprint import Footprint
from .main_memory import free_main_memory
from .placement import MARGIN, place
from .remote_placement import place_with_workers

Offloaded = tuple[DeviceOptions, int]
"""The options that carry out a placement, and the longest context that it has room for."""


class Offloader:
    """The devices of one load, with the memory that was free before it."""

    def __init__(self, options: DeviceOptions, reporter: Reporter) -> None:
        self._options, self._reporter = options, reporter
        self.gpus = usable_gpus(options, reporter)
        self.main_memory = free_main_memory(self.gpus)
        self.has_own_gpu = not all(gpu.is_remote for gpu in self.gpus)
        hardware = options.hardware
        self._used = self.gpus[:1] if hardware.split_mode.lower() == "none" else self.gpus
        is_known = all(gpu.reports_memory for gpu in self._used)
        self._is_automatic = is_known and options.gpu_layers is None and not hardware.places_weights

    def offloaded(self, model: Footprint, contexts: Sequence[int]) -> Offloaded:
        """Place the model, unless the user's flags do."""
        if not self.gpus:
            return on_the_cpu(self._options, self._reporter), contexts[-1]
        if not self._is_automatic:
            return self._options, contexts[-1]
        placed = self._with_workers if self._options.hardware.rpc else self._on_gpus
        return placed(model, contexts, self._used)

    def fits_as_well(self, larger: Footprint, smaller: Footprint, contexts: Sequence[int]) -> bool:
        """True if the memory holds the larger, and it costs no context and no layer on a GPU."""
        gpus, memory, hardware = self.gpus, self.main_memory, self._options.hardware
        on_gpus = sum(gpu.free_memory for gpu in gpus if not gpu.is_integrated)
        if larger.dry_run.weights + larger.working_memory(contexts[0]) > memory + on_gpus:
            return False
        plan, other = (place(each, contexts, gpus, memory, hardware) for each in (larger, smaller))
        return not gpus or plan.is_as_good_as(other)

    def fit_context(self, model: Model, footprint: Footprint, contexts: Sequence[int]) -> int:
        """Choose a loaded model's context, and its batch too if the user's flags placed it."""
        if self._is_automatic or not self.gpus:
            return contexts[-1]
        pools, hardware = self._rooms(model, footprint), model.hardware
        uploads = model.has_cpu_experts and self.has_own_gpu
        for size in hardware.ubatch_choices(contexts[-1]) if uploads else ():
            larger, least = footprint.with_ubatch(size), max(size, contexts[0])
            if all(larger.working_memory(least, span) + MARGIN <= room for room, span in pools):
                footprint, model.hardware = larger, replace(hardware, ubatch_size=size)
        sizes = (roomy_context(footprint, contexts, *pool) for pool in pools)
        return min(sizes, default=contexts[-1])

    def whereabouts(self, model: Model) -> str:
        """Say in words which devices hold the model's layers."""
        names = {gpu.name: f"{gpu.name} ({gpu.description})" for gpu in self.gpus}
        names["CPU"] = "the CPU"
        counts = model.layers_by_device
        together = " and ".join(names[gpu.name] for gpu in self.gpus)  # split by tensor
        places = ", ".join(
            f"{count if len(counts) > 1 else 'all'} layers on {names.get(device, together)}"
            for device, count in counts.items()
        )
        if model.hardware.overrides and self.gpus:
            places += f", keeping {human_size(model.cpu_bytes)} of weights on the CPU"
        return places + ", reading experts from the disk" * bool(model.expert_cache)

    def _on_gpus(self, model: Footprint, contexts: Sequence[int], gpus: Sequence[Gpu]) -> Offloaded:
        options, hardware = self._options, self._options.hardware
        placement = place(model, contexts, gpus, self.main_memory, hardware)
        room = f"the {human_size(sum(gpu.free_memory for gpu in gpus))} of GPU memory that is free"
        if not any(placement.layers):
            error = OutOfMemoryError(f"No layer fits in {room}.", "Free some, or lower -c or -ub.")
            if hardware.require_gpu:
                raise error
            self._reporter.warning(str(error))
            return replace(options, gpu_layers=0), placement.context
        if placement.needs_flags:
            self._reporter.notice(f"To fit {room}, the model is placed as by {placement.flags}.")
            hardware = replace(
                hardware,
                n_cpu_moe=placement.n_cpu_moe,
                tensor_split=placement.layers if len(gpus) > 1 else (),
                ubatch_size=placement.ubatch_size,
            )
            options = replace(options, gpu_layers=sum(placement.layers), hardware=hardware)
        return options, placement.context

    def _with_workers(
        self, model: Footprint, contexts: Sequence[int], gpus: Sequence[Gpu]
    ) -> Offloaded:
        hardware = self._options.hardware
        placement = place_with_workers(model, contexts, gpus, self.main_memory, hardware)
        for gpu, count in zip(gpus, placement.layers, strict=True):
            if gpu.is_remote and not count:
                self._reporter.warning(
                    f"{gpu.name} gets no layer. It has {human_size(gpu.free_memory)} free, and "
                    f"needs {human_size(MARGIN)} to spare beside the layers and their context."
                )
        if layers := sum(placement.layers):
            hardware = placement.applied_to(hardware)
        elif hardware.require_gpu:
            raise OutOfMemoryError("No layer fits on a worker.", "Free memory, or lower -c or -ub.")
        return replace(self._options, gpu_layers=layers, hardware=hardware), placement.context

    def _rooms(self, model: Model, footprint: Footprint) -> list[tuple[float, slice]]:
        """What each device has left now that the weights are loaded, and its layers."""
        counts = model.layers_by_device
        cached = (model.hardware.moe_cache_mib << 20) / len(counts)
        free = {g.name: g.free_memory - cached for g in devices.gpus() if g.reports_memory}
        ends = pairwise(accumulate(counts.values(), initial=0))
        spans = {device: slice(*span) for device, span in zip(counts, ends, strict=True)}
        for gpu in self.gpus:
            if gpu.is_remote and (span := spans.get(gpu.name)):
                free[gpu.name] = gpu.free_memory - (footprint.dense + footprint.experts)[span].sum()
                if free[gpu.name] < 0 and not model.hardware.overrides:
                    offer = f"the {human_size(gpu.free_memory)} that it offers"
                    self._reporter.warning(f"Your flags give {gpu.name} more than {offer}.")
        return [(free[device], span) for device, span in spans.items() if device in free]
