"""The models, the limits and the record that all requests share."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from ..report import Reporter
from .activity import Activity
from .admission import Admission
from .catalogue import Catalogue, ModelSource, OfferedModel, not_found
from .configuration import Configuration
from .errors import ApiError
from .facts import FactFinder, is_for_embeddings
from .loaded import LoadedEmbedder, LoadedModel
from .misses import MissFinder
from .pool import ModelPool


class Service:
    """All the state of one server. Once the event loop runs, only it may call these methods."""

    def __init__(
        self, sources: Sequence[ModelSource], configuration: Configuration, reporter: Reporter
    ) -> None:
        self.configuration, self.reporter = configuration, reporter
        self.catalogue = Catalogue(sources, configuration)
        self.admission, self.activity = Admission(), Activity()
        self.facts, self.misses = FactFinder(), MissFinder()
        self.pool = ModelPool(reporter, self.activity)
        self._warned: Sequence[str] = ()

    async def model_named(
        self, name: object, *, exact: bool = False, embeds: bool | None = None
    ) -> OfferedModel:
        """Return the model that a request names, and look at the library again if need be.

        The default stands in for an unknown name only if it is of the kind that `embeds` says.
        """
        if not exact and (model := self.catalogue.find(name)):
            return model
        try:
            model = await asyncio.to_thread(self.catalogue.require, name, exact=exact)
        finally:
            self.apply_settings()
        may_stand_in = model.is_default and not (exact or self.catalogue.is_for_one)
        if may_stand_in and embeds is not None and await self._embeds(model) is (not embeds):
            return await self.model_named(name, exact=True)
        return model

    @asynccontextmanager
    async def using(
        self, model: OfferedModel, keep_alive: float | None, *, embeds: bool | None = None
    ) -> AsyncIterator[LoadedModel]:
        """Load a model and keep it so. It must be of the kind that `embeds` says, if any."""
        if model.lack:
            raise not_found(f"{model.name} cannot be served: {model.lack}")
        if embeds is not None and not self.pool.loaded(model):  # before others are unloaded for it
            _require_kind(model, await self._embeds(model), embeds)
        with self.pool.using(model, keep_alive) as entry:
            async with self.admission.while_open():
                loaded = await self.pool.wait_for(entry)
            _require_kind(model, isinstance(loaded, LoadedEmbedder), embeds)
            yield loaded

    async def load(self, model: OfferedModel, keep_alive: float | None) -> None:
        """Load a model, which then stays as it would after a request."""
        async with self.using(model, keep_alive):
            pass

    async def refresh(self) -> None:
        """Notice what has been pulled or removed."""
        await asyncio.to_thread(self.catalogue.refresh)
        self.apply_settings()

    async def follow_config(self) -> None:
        """Put an edit of the config file in force. If there is none, this is quick."""
        if self.configuration.is_stale:
            await asyncio.to_thread(self.configuration.reload)
            with suppress(Exception):  # the next request for a model is told
                await self.refresh()

    def apply_settings(self) -> None:
        """Tell the pool and the admission what the catalogue and the configuration now say."""
        settings, catalogue = self.configuration.settings, self.catalogue
        server = settings.server
        parallel = max((m.settings.serving.parallel for m in catalogue.models), default=1)
        self.admission.set_limits(parallel, server.max_queue, server.max_body_size)
        self.pool.follow(catalogue.models, server.models_max, is_for_one=catalogue.is_for_one)
        before, self._warned = self._warned, catalogue.warnings
        for warning in self._warned:
            if warning not in before:
                self.reporter.warning(warning)

    def close(self) -> None:
        self.facts.close()
        self.pool.close()

    async def _embeds(self, model: OfferedModel) -> bool | None:
        if loaded := self.pool.loaded(model):
            return isinstance(loaded, LoadedEmbedder)
        return await asyncio.to_thread(is_for_embeddings, model)


def _require_kind(model: OfferedModel, embeds: bool | None, wanted: bool | None) -> None:
    if embeds and wanted is False:
        message = f"{model.name} is for embeddings, and does not write. Name another model."
    elif embeds is False and wanted:
        message = f"{model.name} is not for embeddings. Name one that is, or give it --pooling."
    else:
        return
    raise ApiError(400, message, code="wrong_model_type", field="model")
