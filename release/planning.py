"""Find which GGUFs a release will have, before any is written."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from gguf import Keys

from ..convert import OutputFile
from ..convert.content import ModelContent
from ..convert.mixes import Outputs
from ..convert.pipeline import run_pipeline
from ..convert.request import ConversionRequest
from ..convert.targets import MixRequest
from ..convert.write.choose import source_precision
from ..convert.write.companions import plan_projector
from ..convert.write.outputs import write_outputs
from ..convert.write.plan import Layout
from ..measure.calibration_run import progress_path
from ..measure.imatrix import read_imatrix
from ..options.measure import CorpusOptions
from ..options.output import UNSPLIT, WriteOptions
from ..options.release import ReleaseOptions
from ..options.running import DeviceOptions
from ..quant.mix import usual_mix
from ..report import Quiet, Reporter
from ..storage.disk.input import LocalFile
from ..storage.disk.ownership import require_no_links, require_replaceable
from ..storage.disk.room import require_room
from ..storage.gguf.header import as_typed
from ..storage.resume import record_of
from .earlier import kept_models, require_calibrated, require_free
from .folder import ReleasedModel, ReleaseFolder
from .origin import OpenedSource

CALIBRATED_ON = "Q8_0"
IMATRIX = "imatrix.gguf"


@dataclass(frozen=True)
class LadderPlan:
    """The GGUFs that a release will have. A search's sizes and imatrix are not known yet."""

    request: ConversionRequest
    """What the conversion is asked for: the whole ladder, in one pass."""
    corpus: CorpusOptions | None
    """The text that the release runs through its own Q8_0, if it does."""
    named: list[OutputFile]
    """The types that were asked for. The baseline is first."""
    kept: list[ReleasedModel]
    """The types that an earlier run released, and that this one does not name."""
    projector: OutputFile | None
    imatrix: Path | None
    """Where calibration will write, unless a search does the calibrating."""
    earlier_imatrices: list[Path]
    """The imatrices of earlier runs that the models were or may be quantised with."""

    @property
    def models(self) -> list[OutputFile]:
        return [*self.named, *self.kept]

    @property
    def files(self) -> list[OutputFile]:
        """What this run writes, or finds finished."""
        return [*self.named, *filter(None, [self.projector])]

    @property
    def paths(self) -> list[Path]:
        imatrices = dict.fromkeys(filter(None, [self.imatrix, *self.earlier_imatrices]))
        return [*shards_of([*self.models, self.projector]), *imatrices]

    def require_free(self, folder: ReleaseFolder) -> None:
        """Refuse what is in the way of a later pass now, and not after the first."""
        require_free(folder, self.files)
        for path in self.earlier_imatrices:
            require_replaceable(path, folder.force, folder.ledger)
        if self.imatrix:
            require_no_links([self.imatrix, progress_path(self.imatrix)])
            first_pass = [self.named[0], *(f for f in self.named if f.name == CALIBRATED_ON)]
            if not folder.force:
                require_calibrated(file for file in self.named if file not in first_pass)
            # A killed run may have left an imatrix with no receipt. Calibration knows its own, and
            # with the first pass done it refuses another at once.
            if not all(path.exists() for path in shards_of(first_pass)):
                require_replaceable(self.imatrix, folder.force, folder.ledger)
                require_replaceable(progress_path(self.imatrix), folder.force)


def plan_ladder(
    origin: OpenedSource,
    outputs: Outputs,
    options: ReleaseOptions,
    devices: DeviceOptions,
    folder: ReleaseFolder,
) -> LadderPlan:
    """Find the files that a release will have, by a dry run, and refuse what that refuses."""
    # A search and GPTQ calibrate inside the pipeline, to hold some of the text out.
    optimizes = any(isinstance(mix, MixRequest) or mix.gptq for mix in outputs.mixes)
    corpus, quiet = None if optimizes else options.search.corpus, Quiet()
    if corpus:
        outputs = outputs._replace(mixes=[usual_mix(CALIBRATED_ON), *outputs.mixes])
    request = _request(origin.content, outputs, options, devices)
    dry_run = replace(request, write=replace(request.write, dry_run=True))
    plan, result = run_pipeline(origin.content, dry_run, quiet)
    named, projector = list(result.files), write_projector(origin, dry_run, quiet)
    planned = [*named, *filter(None, [projector])]
    present = sum(path.stat().st_size for path in shards_of(planned) if path.is_file())
    require_room("The release", {options.folder: sum(file.size for file in planned) - present})
    kept = kept_models(folder, planned, origin.content)
    imatrix = options.folder / IMATRIX if corpus else None
    used = {*(model.imatrix for model in kept), imatrix and imatrix.name}
    searches = optimizes and not outputs.imatrix
    earlier = [
        path
        for path in ([] if options.force else folder.imatrices)
        if path.name in used
        or is_same(path, outputs.imatrix)
        or (searches and path.name != IMATRIX)
    ]
    if not options.force and _is_released(named[0], plan.layouts[0], folder):
        # A record names its pass's imatrix, and would refuse the same baseline under another.
        request = replace(request, keep=[named[0].path])
    return LadderPlan(request, corpus, named, kept, projector, imatrix, earlier)


def _is_released(baseline: OutputFile, layout: Layout, folder: ReleaseFolder) -> bool:
    """Compare a baseline of floats, which no imatrix changes, with the files that are there."""
    is_recorded = bool(record_of(baseline.path).heading())
    return (
        is_recorded
        and not usual_mix(baseline.type).is_quantised
        and all(
            folder.ledger.vouches_for(path)
            and LocalFile(path).read(0, len(file.header)) == file.header
            for path, file in zip(baseline.shards, layout.files, strict=True)
        )
    )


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
    by_name = {mix.name: mix for mix in (usual_mix(options.baseline or own), *outputs.mixes)}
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
