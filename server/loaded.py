"""One model in the server's memory, which writes or makes embeddings."""

import gc
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import count

from ..chat.runtime import Runtime, open_adapters
from ..engine.embedding import Embedder, plan_embedding
from ..model.embedding import makes_embeddings
from ..model.model_file import ModelFile, open_whole_model
from ..report import Reporter
from ..system.resources import return_freed_memory
from .catalogue import OfferedModel
from .embedder_thread import EmbedderThread
from .needs import SPARE_SLOTS
from .worker import EngineThread

_serials = count()


class LoadedModel(ABC):
    """A model in memory. Making and closing one take long, so no event loop does either."""

    runtime: Runtime | Embedder
    context: int

    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources.pop_all()
        self.serial = next(_serials)
        """It tells this load from another of the same file."""
        gc.freeze()  # or each full collection would walk the whole vocabulary

    @property
    @abstractmethod
    def queue(self) -> tuple[int, int]:
        """How many of its requests are running, and how many wait."""

    @abstractmethod
    def stop(self) -> None:
        """End its work with errors, and return at once."""

    def close(self) -> None:
        self._resources.close()
        vars(self).clear()  # whoever still holds this must not hold the vocabulary


class LoadedWriter(LoadedModel):
    """A model that writes, with the threads that run it."""

    def __init__(self, model: OfferedModel, reporter: Reporter) -> None:
        settings = model.settings
        with ExitStack() as stack:
            self.runtime = runtime = Runtime(
                model.path,
                settings.options,
                settings.devices,
                reporter,
                parallel=settings.serving.parallel,
                spare_slots=SPARE_SLOTS,
            )
            stack.callback(runtime.close)
            self.worker = stack.enter_context(closing(EngineThread(runtime)))
            self.planner, self._engine = runtime.planner, runtime.engine
            self.context = runtime.setup.context_size
            super().__init__(stack)

    @property
    def queue(self) -> tuple[int, int]:
        return self._engine.queue

    def stop(self) -> None:
        self.worker.stop()


class LoadedEmbedder(LoadedModel):
    """A model for embeddings, with the threads that run it."""

    def __init__(self, model: OfferedModel, file: ModelFile, reporter: Reporter) -> None:
        options, devices = model.settings.options, model.settings.devices
        plan = plan_embedding(file, model.settings.serving.pooling, options.context, devices)
        with ExitStack() as stack:
            embedder = Embedder(file, plan, open_adapters(file, options, reporter), reporter)
            self.runtime = self.embedder = stack.enter_context(closing(embedder))
            self.worker = stack.enter_context(closing(EmbedderThread(embedder)))
            self.tokenizing = stack.enter_context(ThreadPoolExecutor(4, "glmtool-tokenizer"))
            self.context, self.requests = embedder.size, 0
            super().__init__(stack)

    @property
    def queue(self) -> tuple[int, int]:
        return min(self.requests, 1), max(self.requests - 1, 0)

    def stop(self) -> None:
        self.embedder.interrupt()


def load_model(model: OfferedModel, reporter: Reporter) -> LoadedModel:
    """Load a model as what it is for."""
    if makes_embeddings(file := open_whole_model(model.path), model.settings.serving.pooling):
        return LoadedEmbedder(model, file, reporter)
    return LoadedWriter(model, reporter)


def collect_garbage() -> None:
    """Give the system back what a closed model held."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    return_freed_memory()
