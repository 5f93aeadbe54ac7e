"""Find which GGUFs a release will have, before any is written."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from gguf import Keys

from ..convert import OutputFile
from ..convert.completing import completed
from ..convert.content import ModelContent
from ..convert.mixes import Outputs
from ..convert.pipeline import run_pipeline, settle_pruning
from ..convert.request import ConversionRequest
from ..convert.targets import gains_from_calibration
from ..convert.write.choose import source_precision
from ..convert.write.companions import plan_projector
from ..convert.write.outputs import write_outputs
from ..convert.write.packed import warn_of_second_rounding
from ..convert.write.plan import Layout
from ..measure.calibration_run import progress_path
from ..measure.imatrix import read_imatrix
from ..options.output import UNSPLIT, WriteOptions
from ..options.release import ReleaseOptions
from ..options.running import DeviceOptions
from ..quant.mix import TensorTypeOverrides, usual_mix
from ..report import Quiet, Reporter
from ..storage.disk.ownership import require_no_links, require_replaceable
from ..storage.disk.room import require_room
from ..storage.gguf.header import as_typed
from .calibration import (
    CALIBRATED_ON,
    SecondPass,
    one_pass,
    plan_second_pass,
    takes_two_passes,
)
from .earlier import kept_models, require_free, require_same_source
from .folder import ReleasedModel, ReleaseFolder
from .imatrices import imatrix_of
from .origin import OpenedSource
from .records import OutputRecord, Records, allowance_of, read_records, stem_of
from .repeating import (
    PlannedModel,
    is_reusable,
    requests_of,
    require_repeatable,
    require_same_imatrix,
)


@dataclass(frozen=True)
class LadderPlan:
    """The GGUFs that a release will have. A search's sizes and imatrix are not known yet."""

    request: ConversionRequest
    """What the conversion is asked for: the whole ladder."""
    second_pass: SecondPass | None
    named: list[OutputFile]
    """The types that were asked for. The baseline is first."""
    kept: list[ReleasedModel]
    """The types that an earlier run released, and that this one does not name."""
    projector: OutputFile | None
    earlier_imatrices: list[Path]
    """The imatrices of earlier runs. They stay in the release until they are deleted."""
    content: ModelContent
    """The model that the files are written from."""
    estimates: dict[str, float]
    """The seconds of each step of the pipeline that runs the model, by its description."""
    stock_sizes: list[int]
    """About the size of each stock type that will be made to compare with."""
    records: Records
    """How each model is asked for, and its gate."""

    @property
    def models(self) -> list[OutputFile]:
        return [*self.named, *self.kept]

    @property
    def files(self) -> list[OutputFile]:
        """What this run writes, or finds finished."""
        return [*self.named, *filter(None, [self.projector])]

    @property
    def imatrix(self) -> Path | None:
        """The imatrix of the second pass."""
        return self.second_pass and self.second_pass.imatrix

    @property
    def paths(self) -> list[Path]:
        imatrices = dict.fromkeys(filter(None, [self.imatrix, *self.earlier_imatrices]))
        return [*shards_of([*self.models, self.projector]), *imatrices]

    def require_free(self, folder: ReleaseFolder) -> None:
        """Refuse what is in the way of a later pass now, and not after the first."""
        require_free(folder, self.files)
        if (second := self.second_pass) and second.corpus:
            imatrix, waiting = second.imatrix, {mix.name for mix in second.mixes}
            require_no_links([imatrix, progress_path(imatrix)])
            first_pass = [file for file in self.named if file.name not in waiting]
            # A killed run may have left an imatrix with no receipt. Calibration knows its own, and
            # with the first pass done it refuses another at once.
            if not all(path.exists() for path in shards_of(first_pass)):
                require_replaceable(imatrix, folder.force, folder.ledger)
                require_replaceable(progress_path(imatrix), folder.force)


def plan_ladder(
    origin: OpenedSource,
    outputs: Outputs,
    options: ReleaseOptions,
    devices: DeviceOptions,
    folder: ReleaseFolder,
) -> LadderPlan:
    """Find the files that a release will have, by a dry run, and refuse what that refuses."""
    content, quiet = origin.content, Quiet()
    request, asked = _request(content, outputs, options, devices), outputs.mixes
    if is_in_two := takes_two_passes(request, options.use_imatrix):
        if request.search.calibrate:
            outputs = outputs._replace(mixes=[usual_mix(CALIBRATED_ON), *outputs.mixes])
            request = _request(content, outputs, options, devices)
        dry_run = replace(one_pass(request, request.mixes), imatrix_is_pending=True)
        dry_run = completed(dry_run, content, quiet)
        request = replace(request, mixes=dry_run.mixes)  # the passes go by the targets' whole names
    else:
        plain = (mix for mix in request.mixes[1:] if not mix.gptq)
        calibrates = options.use_imatrix and any(map(gains_from_calibration, plain))
        request = replace(request, calibrates=calibrates)
        if options.use_imatrix and not request.runs_model:
            # One script may release any type, with the same options.
            idle = replace(request.search, calibration_chunks=None, work_dir=None)
            request = replace(request, search=idle)
        if not options.dry_run:  # the files' names say how many experts they keep
            request = settle_pruning(content, request, folder.reporter)
        dry_run = request
    dry_run = replace(dry_run, write=replace(request.write, dry_run=True))
    estimates: dict[str, float] = {}
    plan, result = run_pipeline(content, replace(dry_run, on_estimate=estimates.__setitem__), quiet)
    named, projector = list(result.files), write_projector(origin, dry_run, quiet)
    planned = [*named, *filter(None, [projector])]
    present = sum(path.stat().st_size for path in shards_of(planned) if path.is_file())
    stock = _stock_sizes(plan.layouts[1:]) if options.rivals.stock else []
    needed = sum(file.size for file in planned) + max(stock, default=0)
    require_room("The release", {options.folder: needed - present})
    require_same_source(folder, named[0], plan.content)
    for path in (imatrices := [] if folder.force else folder.imatrices):
        require_replaceable(path, folder.force, folder.ledger)

    earlier = read_records(folder)
    if not (dry_run.has_imatrix or dry_run.prunes):
        dry_run = completed(dry_run, content, quiet)
    wanted = requests_of(dry_run, named, content)
    models = list(map(PlannedModel, request.mixes, named, plan.layouts, wanted))
    second = plan_second_pass(request, named, content, folder) if is_in_two else None
    settled = [] if folder.force else _settle(models, earlier, dry_run, second, options, folder)
    new = [model for model in models if model not in settled]
    named = [model.file for model in new]
    kept = kept_models(folder, [*named, *filter(None, [projector])], plan.content)
    # A resume record names its pass's imatrix, and would refuse the same file under another.
    keep = [model.file.path for model in new if is_reusable(model, earlier, folder)]
    request = replace(request, mixes=[model.mix for model in new], keep=keep)
    if second:
        request = replace(request, warns_of_rounding=False)
        types = ((each.layout.mix, each.layout.types) for each in new if each.layout.mix)
        warn_of_second_rounding(content, types, folder.reporter)
    elif is_in_two:
        request = one_pass(request, request.mixes)
    joined = {named[0].name, CALIBRATED_ON} - {mix.name for mix in asked}
    records = _records(models, kept, earlier, joined, options)
    return LadderPlan(
        request, second, named, kept, projector, imatrices, plan.content, estimates, stock, records
    )


def _settle(
    models: list[PlannedModel],
    earlier: Records,
    request: ConversionRequest,
    second: SecondPass | None,
    options: ReleaseOptions,
    folder: ReleaseFolder,
) -> list[PlannedModel]:
    """Refuse each file that is there and was made otherwise.

    Returns those that stay as they are: the command names no imatrix, and they have another.
    """
    takes_any = request.imatrix_is_pending and not options.search.calibrate
    settled = []
    for model in (model for model in models if model.is_written):
        require_repeatable(model, earlier, is_baseline=model is models[0])
        may_stay = takes_any and model is not models[0]
        if not model.takes_imatrix:
            continue
        if second and model.mix in second.mixes:
            require_same_imatrix(model.file, second.imatrix)
        elif may_stay and imatrix_of(model.file.path) and model.is_released(earlier, folder):
            settled.append(model)
        elif request.imatrix and not request.prunes:
            require_same_imatrix(model.file, request.imatrix.file.path)
        else:
            require_same_imatrix(model.file, request.has_imatrix and not request.imatrix_is_pending)
    return settled


def _records(
    models: list[PlannedModel],
    kept: list[ReleasedModel],
    earlier: Records,
    joined: set[str | None],
    options: ReleaseOptions,
) -> Records:
    """A model keeps its gate unless the command names it. Those in `joined` it only implies."""
    records = {}
    for file in kept:
        old = earlier.get(stem := stem_of(file))
        allowance = allowance_of(str(file.name), options, old)
        records[stem] = old._replace(allowance=allowance) if old else OutputRecord(None, allowance)
    for model in models:
        old, name = earlier.get(stem := stem_of(model.file)), str(model.file.name)
        allowance = allowance_of(name, options, old if name in joined else None)
        request = (old and old.request) or model.request
        records[stem] = OutputRecord(request, allowance, old.flaws if old else ())
    return records


def _stock_sizes(layouts: Iterable[Layout]) -> list[int]:
    """Return a size for each type that is asked for only in another mix or rounding."""
    sizes, plain = {}, set()
    for layout, mix in ((each, each.mix) for each in layouts if each.mix):
        if mix.gptq or mix.overrides != TensorTypeOverrides():
            sizes[mix.type] = layout.size
        else:
            plain.add(mix.type)
    return [size for kind, size in sizes.items() if kind not in plain]


def is_same(path: Path, other: Path | None) -> bool:
    """Tell whether two paths lead to one file."""
    return other is not None and path.resolve() == other.resolve()


def shards_of(files: Iterable[OutputFile | None]) -> list[Path]:
    """List the paths of all shards of these files."""
    return [shard for file in files if file for shard in file.shards]


def _request(
    content: ModelContent, outputs: Outputs, options: ReleaseOptions, devices: DeviceOptions
) -> ConversionRequest:
    """Ask for the whole ladder, with the baseline first. Of two with one name, the later counts."""
    stated = content.metadata.get(Keys.General.FILE_TYPE) if content.stored_types else None
    own = as_typed(stated).value if stated else source_precision(content.tensors.values()).name
    by_name = {
        mix.name.upper(): mix for mix in (usual_mix(options.baseline or own), *outputs.mixes)
    }
    return ConversionRequest(
        mixes=list(by_name.values()),
        imatrix=outputs.imatrix and read_imatrix(outputs.imatrix),
        search=options.search,
        devices=devices,
        write=WriteOptions(
            output=f"{options.folder}/",
            shards=options.shards,
            resume=True,
            force=options.force,
            threads=devices.threads,
        ),
        allow_requantize=options.allow_requantize,
    )


def write_projector(
    origin: OpenedSource, request: ConversionRequest, reporter: Reporter
) -> OutputFile | None:
    """Write the projector, if there is one, into the release's folder."""
    if origin.projector is None:
        return None
    plan = plan_projector(origin.projector, request.mixes, reporter)
    return write_outputs(plan, replace(request.write, shards=UNSPLIT), reporter).files[0]
