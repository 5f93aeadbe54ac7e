"""Turn what was asked for into a plan, by calibrating and searching first where it is needed."""

from dataclasses import replace

from ...measure.imatrix import read_imatrix
from ...options.output import WriteOptions
from ...options.running import DeviceOptions
from ...options.search import SearchOptions
from ...quant.mix import Mix
from ...quant.sensitivity import prior_costs
from ...report import OptionError, Reporter
from ..content import ModelContent
from ..deliver import require_deliverable
from ..mixes import Outputs
from ..plan import MixSearch, Plan, make_plan
from .space import MixSpace, Quiet


def plan_outputs(
    content: ModelContent,
    outputs: Outputs,
    options: SearchOptions,
    write: WriteOptions,
    devices: DeviceOptions,
    reporter: Reporter,
    *,
    allow_requantize: bool = False,
) -> Plan:
    """A dry run never runs the model, so its targets get the mixes that the rules suggest."""
    mixes, imatrix = outputs.mixes, outputs.imatrix and read_imatrix(outputs.imatrix)
    targets = [mix for mix in mixes if mix.target]
    _require_sense(content, outputs, options)
    measures = bool(targets) and options.measure
    runs = measures or bool(options.calibrate)
    space = MixSpace(content, write.shards, imatrix, awaits_imatrix=runs and not imatrix)
    # What cannot be reached or written is refused here, before hours of work.
    found = {mix: _by_rule(mix, space) for mix in targets}

    def plan(reporter: Reporter) -> Plan:
        chosen = [found[mix][0] if mix.target else mix for mix in mixes]
        made = make_plan(
            content,
            chosen,
            reporter,
            imatrix=space.imatrix,
            awaited=space.awaited,
            allow_requantize=allow_requantize,
            shards=write.shards,
        )
        return replace(made, searches={mix.name: search for mix, search in found.values()})

    if not runs:
        return plan(reporter)
    # These import pydantic and the engine, which a plain conversion should not wait for.
    from .estimate import estimate
    from .measuring import measure_costs
    from .refining import refine
    from .workspace import Workspace

    _require_one_machine(content, write)
    workspace = Workspace(content, options, devices, reporter, imatrix=imatrix, holds_out=measures)
    if write.dry_run:
        reporter.notice(estimate(space, workspace, options, len(targets) * measures))
        return plan(reporter)
    require_deliverable(plan(Quiet()), write)
    with workspace.opened():
        space = MixSpace(content, write.shards, workspace.imatrix)
        costs = measure_costs(space, workspace) if measures else None
        for mix in targets:
            found[mix] = refine(mix, costs, space, workspace) if costs else _by_rule(mix, space)
    return plan(reporter)


def _by_rule(wanted: Mix, space: MixSpace) -> tuple[Mix, MixSearch]:
    mix = space.best(wanted, prior_costs(space.roles)).mix
    assert mix
    return mix, MixSearch(space.limit(wanted))


def _require_sense(content: ModelContent, outputs: Outputs, options: SearchOptions) -> None:
    has_targets = any(mix.target for mix in outputs.mixes)
    if options.calibrate and outputs.imatrix:
        raise OptionError("Give --calibrate or an importance matrix, not both.")
    if (options.calibrate or has_targets) and not content.tensors:
        raise OptionError("--vocab-only leaves no weights to calibrate or to fit into a size.")
    if options.calibrate and all(mix.type.as_float is not None for mix in outputs.mixes):
        raise OptionError(
            "--calibrate is for a quantised type.",
            "Name one with --outtype, or give --target-size.",
        )
    if not (options.measure or has_targets):
        raise OptionError("--no-measure is for a target.", "Give --target-size or --target-bpw.")
    if not (options.calibrate or (has_targets and options.measure)) and (
        options.calibration_chunks or options.work_dir
    ):
        raise OptionError(
            "--calibration-chunks and --work-dir are for running the model.",
            "Give --calibrate or a target, or leave them out.",
        )


def _require_one_machine(content: ModelContent, write: WriteOptions) -> None:
    streams = any(
        extent.source.streams for tensor in content.tensors.values() for extent in tensor.extents
    )
    if streams or write.share or write.cluster:
        raise OptionError(
            "Calibrating and searching run the whole model here, so --stream, --part and "
            "--cluster cannot go with them.",
            "Use --no-measure and --imatrix, or a recipe that --save-recipe wrote.",
        )
