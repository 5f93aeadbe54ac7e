"""Write a release's GGUFs: in one pass, or in two with a calibration between them."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..audit.verification.outcome import FLAWS
from ..convert import Conversion, OutputFile
from ..convert.content import ModelContent
from ..convert.pipeline import run_pipeline
from ..convert.request import ConversionRequest
from ..convert.write.plan import Plan
from ..convert.write.result import recommended
from ..convert.write.saved_recipe import copy_imatrix, require_savable, save_recipe
from ..measure.calibrating import compute_imatrix
from ..measure.imatrix import read_imatrix
from ..options.measure import ImatrixOptions
from ..report import Reporter
from ..storage.disk.input import LocalFile
from ..storage.disk.ownership import require_no_links
from .calibration import calibrated_on, one_pass
from .folder import ReleasedModel, ReleaseFolder
from .imatrices import imatrix_use
from .origin import OpenedSource
from .planning import LadderPlan, is_same, shards_of, write_projector


@dataclass(frozen=True)
class Ladder:
    """The GGUFs that a release has."""

    models: list[ReleasedModel]
    """The baseline is first."""
    imatrix: Path | None
    """The imatrix that this run used."""
    projector: OutputFile | None
    own_imatrices: list[Path]
    """The imatrices that this run or an earlier one made."""
    content: ModelContent
    """The model that they were written from."""

    @property
    def paths(self) -> list[Path]:
        return [*shards_of([*self.models, self.projector]), *self.own_imatrices]

    @property
    def recommended(self) -> OutputFile:
        """The model that suits most people, among those that no step found wanting."""
        sound = [m for m in self.models if all(step.verdict not in FLAWS for step in m.steps)]
        return recommended(sound or self.models)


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

    if second := planned.second_pass:
        first = [mix for mix in request.mixes if mix not in second.mixes]
        plan, done = convert(one_pass(request, first))
        earlier, later, imatrix = done.files, (), second.imatrix
        if second.corpus:
            model = calibrated_on(earlier)
            reporter.notice(f"Making an importance matrix on {model.name}.")
            calibration = ImatrixOptions(output=imatrix, corpus=second.corpus, force=folder.force)
            compute_imatrix(model.path, calibration, request.devices, reporter)
            folder.note([imatrix])
        if second.mixes:
            rest = replace(one_pass(request, second.mixes), imatrix=read_imatrix(imatrix))
            (its_plan, done), layouts = convert(rest), plan.layouts
            plan, later = replace(its_plan, layouts=[*layouts, *its_plan.layouts]), done.files
    else:
        plan, done = convert(request)
        earlier, later = (), done.files
        imatrix = request.imatrix and request.imatrix.file.path
        if (made := plan.imatrix) and not is_same(made.file.path, imatrix):
            require_no_links([imatrix := folder.path / made.file.name])
            copy_imatrix(made, imatrix, replace=folder.force, ledger=folder.ledger)
            folder.note([imatrix])
    if recipe:
        save_recipe(plan, recipe, folder.force, reporter)
    own = folder.imatrices
    at_hand = {path: LocalFile(path).sha256() for path in filter(None, [*own, imatrix])}
    # A file that was kept may have other keys than this run planned, and so another size.
    models = [
        replace(model, size=_size_of(model), imatrix=imatrix_use(model, at_hand))
        for model in [*(ReleasedModel(**vars(file)) for file in [*earlier, *later]), *planned.kept]
    ]
    projector = write_projector(origin, request, reporter)
    return Ladder(models, imatrix, projector, own, plan.content)


def _size_of(model: OutputFile) -> int:
    return sum(path.stat().st_size for path in model.shards)
