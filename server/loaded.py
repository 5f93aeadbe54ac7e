"""One model in the server's memory, with the thread that runs it."""

import gc
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import NamedTuple

from cachetools import LRUCache, cached

from ..chat.request import Request
from ..chat.runtime import Runtime
from ..engine.capacity import Capacity, fits
from ..engine.context_size import contexts_for, trained_context, worth_measuring
from ..engine.drafts.plan import require_trunk
from ..engine.footprint import Footprint, footprint
from ..library.listing import LibraryModel
from ..model.model_file import ModelFile, open_whole_model
from ..model.projector import projectors_of
from ..model.stand_in import trial_path
from ..native import devices
from ..native.dry_run import DryRun, Workload, dry_run
from ..options.drafts import LONGEST_DRAFT
from ..options.hardware import Hardware
from ..options.running import ChatOptions, DeviceOptions
from ..report import Reporter
from ..system.resources import return_freed_memory, spare_memory
from .apis.dialect import Served
from .catalogue import OfferedModel
from .worker import EngineThread

_SPARE_SLOTS = 4


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every model of a server is loaded with."""

    options: ChatOptions
    devices: DeviceOptions
    parallel: int
    defaults: Request
    reporter: Reporter


class LoadedModel:
    """A model in memory. Making and closing one take long, so no event loop does either."""

    def __init__(self, model: OfferedModel, settings: Settings) -> None:
        with ExitStack() as stack:
            self.runtime = Runtime(
                model.path,
                settings.options,
                settings.devices,
                settings.reporter,
                parallel=settings.parallel,
                spare_slots=_SPARE_SLOTS,
            )
            stack.callback(self.runtime.close)
            self.worker = stack.enter_context(closing(EngineThread(self.runtime)))
            self.served = Served(model.name, self.runtime.planner, settings.defaults)
            self._resources = stack.pop_all()
        gc.freeze()  # or each full collection would walk the whole vocabulary

    def close(self) -> None:
        self._resources.close()
        vars(self).clear()  # whoever still holds this must not hold the vocabulary


def collect_garbage() -> None:
    """Give the system back what a closed model held."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    return_freed_memory()


class Need(NamedTuple):
    """What a model takes with a server's settings, by llama.cpp's dry run."""

    footprint: Footprint
    contexts: list[int]
    hardware: Hardware

    @property
    def least(self) -> int:
        """The bytes of its weights and of its smallest context."""
        model = self.footprint
        return int(model.dry_run.weights + model.working_memory(self.contexts[0]))

    def fits_in(self, memory: Capacity) -> bool:
        """True if it runs there, even if some of its experts stay on the disk."""
        return fits(memory.plan(self.footprint, self.contexts, self.hardware))

    def is_met_by(self, memory: Capacity) -> bool:
        """True if more memory would give it no longer context, and no faster place for weights."""
        plan = memory.plan(self.footprint, self.contexts, self.hardware)
        is_offloaded = sum(plan.layers) == len(self.footprint.dense) and not plan.n_cpu_moe
        is_whole = not plan.on_disk and (is_offloaded or not memory.gpus)
        return is_whole and plan.context == self.contexts[-1]


def need_of(model: OfferedModel, settings: Settings) -> Need:
    """Work out the memory that a model needs.

    A file that cannot load raises an error here, so that no other model is unloaded for it.
    """
    if isinstance(model.source, LibraryModel):
        model.source.require_sound()
    file, hardware = open_whole_model(model.path), settings.devices.hardware
    require_trunk(file)
    contexts = contexts_for(settings.options.context, trained_context(file))
    work = Workload(
        slots=settings.parallel + _SPARE_SLOTS, outputs=settings.parallel * (1 + LONGEST_DRAFT)
    )
    run = _dry_run(file, hardware, worth_measuring(contexts), work)
    projectors = projectors_of(file)[: settings.options.finds_projector]
    reserved = sum(projector.header.file_size for projector in projectors)
    run = replace(run, weights=run.weights + reserved, companions=reserved)
    return Need(footprint(file, run, hardware.ubatch_size), contexts, hardware)


def free_memory(settings: Settings) -> Capacity:
    """Return the free memory of the devices that the server may use."""
    gpus = [] if settings.devices.gpu_layers == 0 else devices.gpus()
    return Capacity([gpu for gpu in gpus if gpu.reports_memory], spare_memory())


@cached(LRUCache(64), key=lambda file, *others: repr((file.path, file.fingerprint, others)))
def _dry_run(file: ModelFile, hardware: Hardware, contexts: list[int], work: Workload) -> DryRun:
    with trial_path(file) as path:
        return dry_run(path, hardware, contexts, work)
