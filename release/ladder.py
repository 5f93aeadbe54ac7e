"""Write a release's GGUFs: in one pass, or in two with a calibration between them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ..convert import OutputFile
from ..convert.mixes import Outputs
from ..convert.optimize.saving import copy_imatrix, require_savable, save_recipe
from ..convert.optimize.search.searching import plan_outputs
from ..convert.write.deliver import deliver
from ..measure.calibrating import compute_imatrix
from ..options.measure import ImatrixOptions
from ..options.release import ReleaseOptions
from ..options.running import DeviceOptions
from ..quant.mix import Mix, usual_mix
from ..report import Reporter
from ..storage.disk.ownership import require_no_links
from .folder import ReleaseFolder
from .origin import Origin
from .planning import (
    CALIBRATED_ON,
    MATRIX,
    LadderPlan,
    deliver_projector,
    is_same,
    mixes_by_name,
    own_corpus,
    shards_of,
    write_options,
)


@dataclass(frozen=True)
class Ladder:
    """The GGUFs that a release has."""

    models: list[OutputFile]
    """The baseline is first."""
    calibrated: Mapping[Path, str]
    """For each model that was quantised with an importance matrix, the matrix's name."""
    imatrix: Path | None
    """The matrix that this run used."""
    calibration_chunks: int | None
    """None unless this run made that matrix itself."""
    projector: OutputFile | None
    own_imatrices: list[Path]
    """The matrices that this run or an earlier one made for these models."""

    @property
    def paths(self) -> list[Path]:
        return [*shards_of([*self.models, self.projector]), *self.own_imatrices]


def write_ladder(
    origin: Origin,
    outputs: Outputs,
    planned: LadderPlan,
    options: ReleaseOptions,
    devices: DeviceOptions,
    folder: ReleaseFolder,
    reporter: Reporter,
) -> Ladder:
    content, write = origin.content, write_options(options, devices)
    search, plans = options.search, []
    if search.save_recipe:
        require_savable(search.save_recipe, content.inputs, write)
    if corpus := own_corpus(outputs, options):
        search = replace(search, calibrate=None, calibration_chunks=None)

    def convert(mixes: list[Mix], imatrix: Path | None) -> list[OutputFile]:
        reporter.notice(f"Converting to {', '.join(mix.name for mix in mixes)}.")
        plan = plan_outputs(
            content,
            Outputs(mixes, imatrix),
            search,
            write,
            devices,
            reporter,
            allow_requantize=options.allow_requantize,
        )
        # A record names its pass's matrix, and would refuse the same baseline under another.
        finished = planned.named[:1] if planned.has_baseline and not plans else []
        plans.append(plan)
        rest = replace(plan, layouts=plan.layouts[len(finished) :])
        return [*finished, *(deliver(rest, write, reporter).files if rest.layouts else ())]

    pending = mixes_by_name(content, outputs, options)
    mixes = list(pending.values())
    earlier, imatrix, chunks = [], outputs.imatrix, None
    if corpus:
        earlier = convert(
            [pending.pop(name) for name in dict.fromkeys([mixes[0].name, CALIBRATED_ON])], None
        )
        imatrix = options.folder / MATRIX
        calibration = ImatrixOptions(output=imatrix, corpus=corpus, force=options.force)
        chunks = compute_imatrix(earlier[-1].path, calibration, devices, reporter).chunks
        folder.note([imatrix])
    later = convert(list(pending.values()), imatrix) if pending else []
    if not imatrix and (made := plans[-1].imatrix):
        imatrix, chunks = options.folder / made.file.name, made.chunks
        require_no_links([imatrix])
        copy_imatrix(made, imatrix, replace=options.force, ledger=folder.ledger)
        folder.note([imatrix])
    if search.save_recipe:
        save_recipe(plans[-1], search.save_recipe, options.force, reporter)
    quantised = (file for file in later if usual_mix(file.type).type.as_float is None)
    calibrated = {file.path: imatrix.name for file in quantised} if imatrix else {}
    kept = {model.file.path: model.imatrix for model in planned.kept if model.imatrix}
    own = [
        path for path in folder.imatrices if path.name in kept.values() or is_same(path, imatrix)
    ]
    return Ladder(
        models=[*earlier, *later, *(model.file for model in planned.kept)],
        calibrated=calibrated | kept,
        imatrix=imatrix,
        calibration_chunks=chunks,
        projector=deliver_projector(origin, mixes, write, reporter),
        own_imatrices=own,
    )
