"""Describe the server's models and its state, for clients and for the page."""

from dataclasses import asdict

from ..native.experts import ExpertReads
from ..system.resources import resident_memory, spare_memory
from .apis.dialect import Json
from .catalogue import OfferedModel
from .facts import ABILITIES, ModelFacts
from .loaded import LoadedWriter
from .service import Service

_PATIENCE = 5.0  # seconds for which a list waits for files that have yet to be examined


async def offered_with_facts(service: Service) -> list[tuple[OfferedModel, ModelFacts]]:
    """Look at the library again, and return each model with what is known of it."""
    await service.refresh()
    models = service.catalogue.models
    return list(zip(models, await service.facts.of(models, _PATIENCE), strict=True))


def model_state(service: Service, model: OfferedModel) -> Json:
    """Describe what a model is doing. What only a load can tell is None until then."""
    entries = [entry for entry in service.pool.entries if entry.model.load_key == model.load_key]
    entry = next((entry for entry in reversed(entries) if entry.loaded), None)
    loaded = entry and entry.loaded
    running, waiting = loaded.queue if loaded else (0, 0)
    first = next((m for m in service.catalogue.models if m.load_key == model.load_key), model)
    counted = loaded if first.name == model.name else None  # or a sum would have it twice
    experts = counted and counted.runtime.experts
    reads = experts.total if experts else ExpertReads()
    state = "loading" if entries else "unloaded"
    return {
        "name": model.name,
        "state": state if not loaded else "loaded" if model.path.exists() else "removed",
        "context": loaded and loaded.context,
        "sees": loaded.planner.setup.see is not None if isinstance(loaded, LoadedWriter) else None,
        "where": loaded and loaded.runtime.whereabouts,
        "memory": counted.runtime.memory if counted else 0,
        "shares_with": None if first.name == model.name else first.name,
        "expires_at": entry and entry.expires_at,
        "experts_on_disk": experts.on_disk if experts else 0,
        "experts_needed": reads.needed,
        "experts_missed": reads.missed,
        "expert_miss_share": reads.miss_share,
        "expert_bytes_read": reads.bytes,
        "running": running,
        "waiting": waiting + sum(entry.users for entry in entries if not entry.loaded),
    }


def model_document(service: Service, model: OfferedModel, facts: ModelFacts) -> Json:
    """Describe one of `models`. What a load has shown wins over what its file says.

    `state` is `unloaded`, `loading`, `loaded`, or `removed` if its file is gone and it is still in
    memory. Before a load with no `-c`, `context` is what the free memory allows now. Its abilities
    are `sees`, `thinks`, `calls_tools`, `embeds` and `infills`, which are null until the file has
    been examined. `error` says why it cannot be read or loaded. `expires_at` is when it will be
    unloaded, in seconds since 1970. It also has `name`, `aliases`, `is_default`, `where`, `memory`,
    the numbers of requests `running` and `waiting`, and the counts of experts read from the disk.
    If it shares a load, `shares_with` names the model under which memory and experts are counted.
    """
    state, failure = model_state(service, model), service.pool.failures.get(model.load_key)
    context = state["context"] or facts.context
    if not context and (need := facts.need):
        memory = service.pool.most_memory(model)
        context = memory.plan(need.footprint, need.contexts, need.hardware).context
    abilities = {name: getattr(facts, name) for name in ABILITIES}
    return {
        **state,
        **{name: value for name, value in abilities.items() if state.get(name) is None},
        "context": context,
        "aliases": model.names[1:],
        "is_default": model.is_default,
        "error": str(failure) if failure else facts.error,
    }


async def status_document(service: Service) -> Json:
    """Describe the server for /status.

    It has `schema_version`, `models`, `memory` (`resident` and `free`), `recent` (the last 30
    requests and loads, newest first) and `config_error`, which says why the config file is not in
    force.
    """
    offered = await offered_with_facts(service)
    known = {each for model, _ in offered for each in (model.load_key, *model.names)}
    in_memory = (entry.model for entry in service.pool.entries if entry.loaded)
    removed = [model for model in in_memory if not {model.load_key, model.name} & known]
    return {
        "schema_version": 1,
        "models": [
            *(model_document(service, model, facts) for model, facts in offered),
            *(model_document(service, m, ModelFacts()) | {"state": "removed"} for m in removed),
        ],
        "memory": {"resident": resident_memory(), "free": spare_memory()},
        "recent": list(map(asdict, service.activity.recent())),
        "config_error": service.configuration.error,
    }
