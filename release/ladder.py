"""Write a release's GGUFs: in one pass, or in two with a calibration between them."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..convert import Conversion, OutputFile
from ..convert.pipeline import run_pipeline
from ..convert.request import ConversionRequest
from ..convert.write.plan import Plan
from ..convert.write.saved_recipe import copy_imatrix, require_savable, save_recipe
from ..measure.calibrating import compute_imatrix
from ..measure.imatrix import read_imatrix
from ..options.measure import ImatrixOptions
from ..quant.mix import usual_mix
from ..report import Reporter
from ..storage.disk.ownership import require_no_links
from .folder import ReleasedModel, ReleaseFolder
from .origin import OpenedSource
from .planning import CALIBRATED_ON, IMATRIX, LadderPlan, is_same, shards_of, write_projector


@dataclass(frozen=True)
class Ladder:
    """The GGUFs that a release has."""

    models: list[ReleasedModel]
    """The baseline is first."""
    imatrix: Path | None
    """The imatrix that this run used."""
    calibration_chunks: int | None
    """None unless this run made that imatrix itself."""
    projector: OutputFile | None
    own_imatrices: list[Path]
    """The imatrices that this run or an earlier one made for these models."""

    @property
    def paths(self) -> list[Path]:
        return [*shards_of([*self.models, self.projector]), *self.own_imatrices]


def write_ladder(
    origin: OpenedSource, planned: LadderPlan, folder: ReleaseFolder, reporter: Reporter
) -> Ladder:
    """Run the conversion's pipeline for the whole ladder, and say what the folder then has."""
    content, request, recipe = origin.content, planned.request, planned.request.search.save_recipe
    if recipe:
        require_savable(recipe, content.inputs, request.write)

    def convert(request: ConversionRequest) -> tuple[Plan, Conversion]:
        reporter.notice(f"Converting to {', '.join(mix.name for mix in request.mixes)}.")
        return run_pipeline(content, request, reporter)

    if planned.corpus:
        # The imatrix is made on the Q8_0, which the release has anyway, and given to a second pass.
        search = replace(request.search, calibrate=None, calibration_chunks=None)
        first = [mix for mix in request.mixes if mix.name in (request.mixes[0].name, CALIBRATED_ON)]
        rest = [mix for mix in request.mixes if mix not in first]
        plan, done = convert(replace(request, mixes=first, search=search))
        earlier, later, imatrix = done.files, (), folder.path / IMATRIX
        calibration = ImatrixOptions(output=imatrix, corpus=planned.corpus, force=folder.force)
        chunks = compute_imatrix(earlier[-1].path, calibration, request.devices, reporter).chunks
        folder.note([imatrix])
        if rest:
            second = replace(request, mixes=rest, search=search, imatrix=read_imatrix(imatrix))
            plan, done = convert(second)
            later = done.files
    else:
        plan, done = convert(request)
        earlier, later, chunks = (), done.files, None
        imatrix = request.imatrix and request.imatrix.file.path
        if not imatrix and (made := plan.imatrix):
            imatrix, chunks = folder.path / made.file.name, made.chunks
            require_no_links([imatrix])
            copy_imatrix(made, imatrix, replace=folder.force, ledger=folder.ledger)
            folder.note([imatrix])
    if recipe:
        save_recipe(plan, recipe, folder.force, reporter)
    models = [ReleasedModel(**vars(file), imatrix=None) for file in earlier]
    for file in later:
        name = imatrix.name if imatrix and usual_mix(file.type).is_quantised else None
        models.append(ReleasedModel(**vars(file), imatrix=name))
    kept = {model.imatrix for model in planned.kept}
    own = [path for path in folder.imatrices if path.name in kept or is_same(path, imatrix)]
    projector = write_projector(origin, request, reporter)
    return Ladder([*models, *planned.kept], imatrix, chunks, projector, own)
