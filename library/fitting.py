"""The verb `fit`: say how each type of a model, or each current GLM, would run on this machine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..engine.capacity import Capacity, capacity, fits, require_context
from ..engine.placement import Placement
from ..engine.profile import Profiler
from ..engine.speed import Bandwidths, measure_bandwidths, overall_rate, tokens_per_second
from ..model.model_file import open_whole_model
from ..model.projector import projectors_of
from ..report import Reporter
from .choosing import Candidate, best_of
from .conversions import conversions_folder
from .known import known_models, spelled_out
from .listing import library, matching
from .names import as_utf8, parse_name
from .offer import Converter, open_offer
from .shapes import usual_types


@dataclass(frozen=True, kw_only=True)
class FitRow:
    """How one GGUF would run. Sizes are in bytes, and what does not apply is None."""

    name: str
    type: str | None
    size: int
    bits_per_weight: float | None = None
    fits: bool = False
    is_chosen: bool = False
    """True for the type that `pull` would take."""
    on_gpu: int | None = None
    """The bytes that would be there, as in the next two fields."""
    in_memory: int | None = None
    on_disk: int | None = None
    context: int | None = None
    largest_context: int | None = None
    tokens_per_second: float | None = None
    is_estimate: bool = False
    """True if it uses a GPU, where the speed has never been checked against a real one."""
    error: str | None = None
    """Why the file cannot load."""


@dataclass(frozen=True, kw_only=True)
class FitDevice:
    """A GPU or the main memory, with its free bytes and the bytes a second that it reads."""

    name: str
    free_memory: int
    bandwidth: float | None


@dataclass(frozen=True, kw_only=True)
class FitReport:
    """The machine as it was measured, and a row for each GGUF."""

    gpus: list[FitDevice]
    memory: FitDevice
    disk_bandwidth: float | None
    models: list[FitRow]


@dataclass(frozen=True)
class _Entry:
    name: str
    candidate: Candidate
    is_chosen: bool = False


def fit_models(
    name: str | None, context: int | None, converter: Converter, reporter: Reporter
) -> FitReport:
    """Plan each GGUF that a name offers, or with no name the best type of each current GLM."""
    require_context(context)
    if name is None:
        return fit_known_models(context, reporter)
    if disk := _local_file(name):
        entries, machine = (
            [_Entry(as_utf8(name), _local(disk, context, reporter))],
            capacity(reporter),
        )
    else:
        offer = open_offer(name, converter, reporter)
        candidates = offer.candidates(offer.labels, context, reporter, mmproj=True)
        machine, disk = capacity(reporter), _hub_cache() if offer.files else conversions_folder()
        best = None if offer.is_named else best_of(candidates, machine, context)
        entries = [_Entry(f"{offer.name}:{c.label}", c, c is best) for c in candidates]
    return _report(entries, machine, context, disk, reporter)


def fit_known_models(context: int | None, reporter: Reporter) -> FitReport:
    """Plan the best type of each current GLM. This needs no network."""
    machine = capacity(reporter)
    entries = [_known_entry(short, machine, context) for short in known_models()]
    return _report(entries, machine, context, _hub_cache(), reporter)


def _known_entry(name: str, machine: Capacity, context: int | None) -> _Entry:
    """The best of a model's usual types, or else its smallest."""
    best = best_of(types := usual_types(name), machine, context)
    return _Entry(name, best or types[-1], bool(best))


def _local_file(name: str) -> Path | None:
    """Return the file that a name means, unless it names a source with several types."""
    path = Path(name).expanduser()
    if path.is_file() or (path.suffix == ".gguf" and isinstance(parse_name(name, None), Path)):
        return path
    is_source = path.is_dir() or (":" not in name and ("/" in name or spelled_out(name)))
    listed = [] if is_source else matching(name, library())
    return listed[0].path if len(listed) == 1 else None


def _local(path: Path, context: int | None, reporter: Reporter) -> Candidate:
    model = open_whole_model(path)
    model.announce_spelling(reporter)
    reserved = sum(projector.header.file_size for projector in projectors_of(model)[:1])
    size = sum(shard.header.file_size for shard in model.shards)
    return Candidate("", size, Profiler(context).of_model(model, reserved))


def _hub_cache() -> Path:
    from ..storage.hub.snapshot import hub_cache  # huggingface_hub is slow to import

    return hub_cache()


def _report(
    entries: Sequence[_Entry],
    machine: Capacity,
    context: int | None,
    disk: Path,
    reporter: Reporter,
) -> FitReport:
    plans = [(entry, entry.candidate.plan(machine, context)) for entry in entries]
    running = [(e.candidate.profile, p) for e, p in plans if e.candidate.profile and p and fits(p)]
    rates = measure_bandwidths(machine, running, disk, reporter)
    return FitReport(
        gpus=[
            FitDevice(
                name=gpu.description, free_memory=gpu.free_memory, bandwidth=overall_rate(own)
            )
            for gpu, own in zip(machine.gpus, rates.gpus, strict=True)
        ],
        memory=FitDevice(name="CPU", free_memory=machine.main, bandwidth=overall_rate(rates.cpu)),
        disk_bandwidth=rates.disk,
        models=[_row(entry, plan, machine, rates) for entry, plan in plans],
    )


def _row(entry: _Entry, plan: Placement | None, machine: Capacity, rates: Bandwidths) -> FitRow:
    each = entry.candidate
    row = FitRow(name=entry.name, type=each.label or None, size=each.size)
    if not (plan and (model := each.profile)):
        return replace(row, error=each.refusal and each.refusal.cause)
    row = replace(
        row,
        bits_per_weight=round(model.bits_per_weight, 2),
        largest_context=machine.largest_context(model.footprint, model.trained_context, plan),
    )
    if not fits(plan):
        return row
    is_timed = rates.disk or not plan.on_disk
    return replace(
        row,
        fits=True,
        is_chosen=entry.is_chosen,
        on_gpu=plan.on_gpu,
        in_memory=plan.in_memory,
        on_disk=plan.on_disk,
        context=plan.context,
        tokens_per_second=round(tokens_per_second(model, plan, rates), 3) if is_timed else None,
        is_estimate=any(plan.layers),
    )
