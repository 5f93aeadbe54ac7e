"""The verb `pull`: put a model into the library, in the best type here if none is named."""

from collections.abc import Sequence
from contextlib import suppress

from ..engine.capacity import Capacity, capacity, fits, require_context
from ..engine.placement import Placement
from ..report import LimitError, Reporter, human_size
from ..storage.disk.places import require_cache_folder
from .adding import keep_meaning
from .choosing import SLOWEST, Candidate, best_of, worth_pulling
from .fetching import download
from .hub_gguf import require_all_shards
from .listing import LibraryModel
from .offer import Converter, ModelOffer, open_offer


def pull_model(
    name: str,
    converter: Converter,
    reporter: Reporter,
    *,
    mmproj: bool = True,
    context: int | None = None,
) -> LibraryModel:
    """Download or convert a model, or renew one that is listed. Its name then means it.

    If the name has no type, the one that is chosen leaves room for `context` tokens.
    """
    require_context(context)
    require_cache_folder()
    offer = open_offer(name, converter, reporter)
    label = offer.labels[0]
    if not offer.is_named:
        label = _choose(offer, context, reporter, mmproj)
    elif _must_be_fetched(offer):
        from ..storage.hub.ranges import RangeIgnoredError  # huggingface_hub is slow to import

        with suppress(RangeIgnoredError):  # such a mirror cannot send a header alone
            _choose(offer, context, reporter, mmproj)
    if offer.files:
        model = download(offer.files[label], reporter, mmproj=mmproj, is_pulled=True)
        assert isinstance(model, LibraryModel)
    else:
        model = converter.pull(offer.source, label, mmproj=mmproj)
    keep_meaning(model, is_bare=not offer.is_named)
    return model


def plan_pull(
    name: str, converter: Converter, reporter: Reporter, *, mmproj: bool, context: int | None
) -> str:
    """Return the name, with its type, of what `pull_model` would take. Only headers are fetched."""
    require_context(context)
    offer = open_offer(name, converter, reporter)
    return f"{offer.name}:{_choose(offer, context, reporter, mmproj)}"


def _must_be_fetched(offer: ModelOffer) -> bool:
    """A copy that is here may be damaged, and must then be renewed rather than refused."""
    files = (shard for file in offer.files.values() for shard in require_all_shards(file))
    return bool(offer.files) and all(map(offer.source.remote, files))


def _choose(offer: ModelOffer, context: int | None, reporter: Reporter, mmproj: bool) -> str:
    """Return the best type, or the one that is named. A file that cannot load is never taken."""
    candidates = offer.candidates(worth_pulling(offer.labels), context, reporter, mmproj=mmproj)
    refusals = [each.refusal for each in candidates if each.refusal]
    if len(refusals) == len(candidates):
        raise refusals[0]
    for refusal in refusals:
        reporter.warning(f"{refusal.cause} It is left out.")
    machine = capacity(reporter)
    best = candidates[0] if offer.is_named else best_of(candidates, machine, context)
    if not (best and (plan := best.plan(machine, context))):
        raise _none_runs(offer.name, candidates, machine, context)
    taking = f"Taking {best.label}, of {human_size(best.size)}"
    if not fits(plan):
        reporter.warning(f"{taking}, though it does not fit in the memory that is free.")
    elif offer.is_named:
        reporter.notice(f"{taking}. {_described(plan)}")
    else:
        reporter.notice(
            f"{taking}, the best here for quality and speed. {_described(plan)} "
            f"`glmtool fit {offer.name}` shows the others."
        )
    return best.label


def _described(plan: Placement) -> str:
    places = {"on the GPU": plan.on_gpu, "in memory": plan.in_memory, "on the disk": plan.on_disk}
    parts = ", ".join(f"{human_size(size)} {place}" for place, size in places.items() if size)
    return f"With a context of {plan.context:,} tokens, it has {parts}."


def _none_runs(
    name: str, candidates: Sequence[Candidate], machine: Capacity, context: int | None
) -> LimitError:
    smallest = [each for each in candidates if each.profile][-1]
    if (plan := smallest.plan(machine, context)) and fits(plan):
        why = f"would give under {SLOWEST} token a second, with its experts on the disk"
    else:
        why = "does not fit" + f" with -c {context}" * (context is not None)
    return LimitError(
        f"No type of {name} suits the {human_size(machine.total)} of memory that is free. "
        f"Even {smallest.label}, of {human_size(smallest.size)}, {why}.",
        f"To take it all the same, write {name}:{smallest.label}.",
    )
