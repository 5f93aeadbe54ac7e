"""One model in the server's memory, with the thread that runs it."""

import gc
from contextlib import ExitStack, closing
from dataclasses import dataclass

from ..chat.request import Request
from ..chat.runtime import Runtime
from ..engine.capacity import capacity, memory_needed
from ..library.listing import Listed
from ..modelfile.model_file import open_whole_model
from ..options.running import ChatOptions, DeviceOptions
from ..report import Reporter
from ..system.resources import return_freed_memory
from .apis.dialect import Served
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
    """Making one loads the model. Both that and `close` take long, so no event loop calls them."""

    def __init__(self, model: Listed, settings: Settings) -> None:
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


def needed_for(model: Listed) -> int:
    """Raises an error for a damaged file, so that no other model is unloaded for its sake."""
    shards = open_whole_model(model.path).shards
    projector = model.projector.stat().st_size if model.projector else 0
    return memory_needed(sum(shard.header.file_size for shard in shards) + projector)


def free_memory(settings: Settings) -> int:
    """Only a GPU's memory counts where there is one, since a model that overflows it is slow."""
    free = capacity(settings.devices.gpu_layers)
    return free.gpu or free.main
