"""Turn what was asked for into a plan, by calibrating and searching first where it is needed."""

from dataclasses import replace

from ....measure.imatrix import read_imatrix
from ....options.output import WriteOptions
from ....options.running import DeviceOptions
from ....options.search import SearchOptions
from ....quant.mix import Mix
from ....report import OptionError, Quiet, Reporter
from ...content import ModelContent
from ...mixes import Outputs
from ...write.deliver import require_deliverable
from ...write.plan import MixSearch, Plan, make_plan
from .sensitivity import prior_costs
from .space import MixSpace

Found = dict[Mix, tuple[Mix, MixSearch]]
"""For each target, the mix that was chosen."""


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
    mixes, imatrix = (
        outputs.mixes,
        outputs.imatrix and outputs.adjust_imatrix(read_imatrix(outputs.imatrix)),
    )
    targets = [mix for mix in mixes if mix.target]
    _require_sense(content, outputs, options)
    measures, rounds = bool(targets) and options.measure, any(mix.gptq for mix in mixes)
    # Error feedback gathers its own statistics, a layer at a time, and needs no matrix.
    has_plain = any(mix.type.as_float is None and not mix.gptq for mix in mixes)
    calibrates = not imatrix and (measures or bool(options.calibrate and has_plain))

    def plan(space: MixSpace, found: Found, reporter: Reporter) -> Plan:
        chosen = [found[mix][0] if mix.target else mix for mix in mixes]
        made = make_plan(
            content,
            chosen,
            reporter,
            imatrix=space.imatrix,
            awaited=space.awaited,
            rounder=space.rounder,
            allow_requantize=allow_requantize,
            shards=write.shards,
        )
        return replace(made, searches={mix.name: search for mix, search in found.values()})

    space = MixSpace(content, write.shards, imatrix, awaits_imatrix=calibrates)
    if not (measures or calibrates or rounds):
        return plan(space, _by_rule(targets, space), reporter)
    # These import pydantic, SciPy and the engine, which a plain conversion should not wait for.
    from ..estimate import estimate
    from ..gptq.rounder import FeedbackRounder
    from ..workspace import Workspace
    from .measuring import measure_costs
    from .migration import adopt_earlier_measurements
    from .refining import refine

    _require_one_machine(content, write)
    workspace = Workspace(
        content,
        options,
        devices,
        reporter,
        imatrix=imatrix,
        holds_out=measures or rounds,
        rounds=rounds,
    )
    rounder = FeedbackRounder(workspace) if rounds else None
    space = replace(space, rounder=rounder)
    # What cannot be reached or written is refused here, before hours of work.
    found = _by_rule(targets, space)
    if write.dry_run:
        if measures or calibrates or not options.calibrate:
            reporter.notice(estimate(space, workspace, options, len(targets) * measures))
    else:
        require_deliverable(plan(space, found, Quiet()), write)
        if rounder:
            rounder.require_memory()
        with workspace.opened():
            adopt_earlier_measurements(workspace)
            workspace.chunks()  # the model's own text is written while its working copy exists
            if calibrates:
                space = MixSpace(content, write.shards, workspace.imatrix, rounder=rounder)
            if measures:
                costs = measure_costs(space, workspace)
                trying = replace(space, rounder=rounder and rounder.keeping())
                found = {mix: refine(mix, costs, trying, workspace) for mix in targets}
            else:
                found = _by_rule(targets, space)
    made = plan(space, found, reporter)
    if rounder:
        rounder.report(made.layouts, is_dry=write.dry_run)
    return made


def _by_rule(targets: list[Mix], space: MixSpace) -> Found:
    found = {}
    for wanted in targets:
        mix = space.best(wanted, prior_costs(space.roles)).mix
        assert mix
        found[wanted] = mix, MixSearch(space.limit(wanted))
    return found


def _require_sense(content: ModelContent, outputs: Outputs, options: SearchOptions) -> None:
    has_targets = any(mix.target for mix in outputs.mixes)
    rounds = any(mix.gptq for mix in outputs.mixes)
    if options.calibrate and outputs.imatrix and not rounds:
        raise OptionError("Give --calibrate or an importance matrix, not both.")
    if (options.calibrate or has_targets or rounds) and not content.tensors:
        raise OptionError("--vocab-only leaves no weights to calibrate or to fit into a size.")
    if options.calibrate and all(mix.type.as_float is not None for mix in outputs.mixes):
        raise OptionError(
            "--calibrate is for a quantised type.",
            "Name one with --outtype, or give --target-size.",
        )
    if not (options.measure or has_targets):
        raise OptionError("--no-measure is for a target.", "Give --target-size or --target-bpw.")
    if not (options.calibrate or rounds or (has_targets and options.measure)) and (
        options.calibration_chunks or options.work_dir
    ):
        raise OptionError(
            "--calibration-chunks and --work-dir are for running the model.",
            "Give --calibrate, --gptq or a target, or leave them out.",
        )


def _require_one_machine(content: ModelContent, write: WriteOptions) -> None:
    streams = any(
        extent.source.streams for tensor in content.tensors.values() for extent in tensor.extents
    )
    if streams or write.share or write.cluster:
        raise OptionError(
            "Calibrating, searching and --gptq run the whole model here, so --stream, --part and "
            "--cluster cannot go with them.",
            "Use --no-measure and --imatrix, or a recipe that --save-recipe wrote, without --gptq.",
        )
