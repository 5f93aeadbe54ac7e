"""Work out the memory that a model needs, before it is loaded, and the memory that is free."""

import threading
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache, cached

from ..engine.capacity import Capacity, fits
from ..engine.context_size import contexts_for, trained_context, worth_measuring
from ..engine.drafts.plan import require_trunk
from ..engine.embedding import SEQUENCES, plan_embedding
from ..engine.footprint import Footprint, footprint
from ..library.listing import LibraryModel
from ..model.embedding import makes_embeddings
from ..model.model_file import ModelFile, open_whole_model
from ..model.projector import projectors_of
from ..model.stand_in import trial_path
from ..native import devices
from ..native.dry_run import DryRun, Workload, dry_run
from ..options.drafts import LONGEST_DRAFT
from ..options.hardware import Hardware
from ..options.running import ModelSettings
from ..system.resources import spare_memory
from .catalogue import OfferedModel

SPARE_SLOTS = 4


class Need(NamedTuple):
    """What a model takes with its settings, by llama.cpp's dry run."""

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


def need_of(model: OfferedModel) -> Need:
    """Work out the memory that a model needs.

    A file that cannot load raises an error here, so that no other model is unloaded for it.
    """
    if isinstance(model.source, LibraryModel):
        model.source.require_sound()
    file, settings = open_whole_model(model.path), model.settings
    require_trunk(file)
    context, serving = settings.options.context, settings.serving
    if makes_embeddings(file, serving.pooling):
        plan = plan_embedding(file, serving.pooling, context, settings.devices)
        contexts, hardware = [plan.context], plan.devices.hardware
        work = Workload(slots=SEQUENCES, outputs=None, pooling=plan.pooling)
    else:
        contexts, hardware = contexts_for(context, trained_context(file)), settings.devices.hardware
        outputs = serving.parallel * (1 + LONGEST_DRAFT)
        work = Workload(slots=serving.parallel + SPARE_SLOTS, outputs=outputs)
    run = _dry_run(file, hardware, worth_measuring(contexts), work)
    projectors = projectors_of(file)[: settings.options.finds_projector]
    reserved = sum(projector.header.file_size for projector in projectors)
    run = replace(run, weights=run.weights + reserved, companions=reserved)
    return Need(footprint(file, run, hardware.ubatch_size), contexts, hardware)


def free_memory(settings: ModelSettings) -> Capacity:
    """Return the free memory of the devices that a model may use."""
    gpus = [] if settings.devices.gpu_layers == 0 else devices.gpus()
    return Capacity([gpu for gpu in gpus if gpu.reports_memory], spare_memory())


@cached(
    LRUCache(64),
    key=lambda file, *others: repr((file.path, file.fingerprint, others)),
    lock=threading.Lock(),
)
def _dry_run(file: ModelFile, hardware: Hardware, contexts: list[int], work: Workload) -> DryRun:
    with trial_path(file) as path:
        return dry_run(path, hardware, contexts, work)
