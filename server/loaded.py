"""One model in the server's memory, with the thread that runs it."""

import gc
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache, cached
from gguf import Keys

from ..chat.request import Request
from ..chat.runtime import Runtime
from ..engine.capacity import Capacity, capacity, memory_needed
from ..engine.context_size import LEAST_CONTEXT
from ..library.listing import LibraryModel
from ..model.model_file import open_whole_model
from ..model.projector import projectors_of
from ..native.dry_run import Workload, dry_run
from ..options.hardware import Hardware
from ..options.running import ChatOptions, DeviceOptions
from ..report import Reporter
from ..system.resources import return_freed_memory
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
    """The memory that a model takes, in bytes."""

    least: int
    """Its weights and its cache, by llama.cpp's dry run."""
    usual: int


def need_of(model: OfferedModel, settings: Settings) -> Need:
    """Work out the memory that a model needs.

    A file that cannot load raises an error here, so that no other model is unloaded for it.
    """
    if isinstance(model.source, LibraryModel):
        model.source.require_sound()
    file, context = open_whole_model(model.path), settings.options.context
    trained = file.integer(Keys.LLM.CONTEXT_LENGTH) or LEAST_CONTEXT
    context = min(trained, LEAST_CONTEXT) if context is None else context or trained
    least = _least_memory(model.path, file.fingerprint, settings.devices.hardware, context)
    files = [file, *projectors_of(file)[: settings.options.finds_projector]]
    weights = sum(shard.header.file_size for each in files for shard in each.shards)
    return Need(least, max(least, memory_needed(weights)))


def free_memory(settings: Settings) -> Capacity:
    """Return the free memory of the devices that the server may use."""
    return capacity(settings.devices.gpu_layers)


@cached(LRUCache(64), key=lambda *arguments: repr(arguments))
def _least_memory(path: Path, _version: str, hardware: Hardware, context: int) -> int:
    run = dry_run(path, hardware, [context], Workload(slots=1, outputs=1))
    return int(run.weights + sum(run.caches[0]))
