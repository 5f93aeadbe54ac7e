"""The steps of a conversion, in their order. `convert`, `quantize` and `release` all run these.

Each step of optimize/ is imported where it runs, so a plain conversion imports none of them.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..measure.imatrix import Imatrix
from ..options.output import WriteOptions
from ..quant.mix import Mix
from ..report import Quiet, Reporter
from .completing import completed
from .content import ModelContent
from .pruning import require_unsliced
from .request import ConversionRequest, Outline, require_consistent
from .write.companions import prepare_companions, write_companions
from .write.outputs import claim_files, write_files
from .write.plan import Layout, Plan, PlanSettings, make_plan
from .write.result import Conversion
from .write.stream import Rounded

if TYPE_CHECKING:
    from .optimize.workspace import CalibrationData


def run_pipeline(
    content: ModelContent, request: ConversionRequest, reporter: Reporter
) -> tuple[Plan, Conversion]:
    """Turn a model into the files that were asked for. Returns their plan, and the result."""
    # 1. Read. The verb has done that: `content` is a checkpoint's or a GGUF's lazy tensors.
    #    If it is to be pruned, `content` has only the right sizes until the whole model has run.
    request = settle_pruning(whole := content, request, reporter)
    content, imatrix, request, pruning = _outline(whole, request)
    require_consistent(request := completed(request, content, reporter), content)
    settings = _plan_settings(request, imatrix)
    mixes, data = [mix for mix in request.mixes if isinstance(mix, Mix)], None
    coverage = None

    with ExitStack() as workspace_lock:
        # 2. Calibrate: get a text and an imatrix, and prune. A dry run only says what that takes.
        if request.runs_model:
            from .optimize.calibration import calibrate, report_coverage
            from .optimize.preflight import preflight
            from .optimize.text_choice import choose_calibration_text

            text = choose_calibration_text(whole, request, reporter)
            gptq_scope = preflight(content, text, request, settings, reporter)
            settings = replace(settings, imatrix_is_pending=request.makes_imatrix, gptq=gptq_scope)
            if not request.write.dry_run:
                data = workspace_lock.enter_context(calibrate(whole, text, request, reporter))
                coverage = report_coverage(data, request)
                if request.removed_experts:
                    from .optimize.prune.pruner import prune

                    data, pruning = prune(data, request, settings)
                    content = data.workspace.content
                settings = replace(settings, imatrix=data.imatrix, imatrix_is_pending=False)

        # 3. Search: answer each request for a size with a mix. With --gptq, the last trial of the
        #    best mix already runs step 5, and leaves its rounded tensors on the disk.
        if request.has_targets:
            from .optimize.search import search

            if data and request.measures:
                writers = (
                    partial(_write_trial, settings, data),
                    partial(_round_ahead, settings, data),
                )
                mixes = search.by_measuring(content, request.mixes, settings, data, *writers)
            else:
                mixes = search.by_rule(content, request.mixes, settings)

    # 4. Plan: fix each tensor's type and offset, and find the files that are not finished yet.
    plan = make_plan(content, mixes, reporter, settings)
    companions = prepare_companions(plan, request.companions, request.write, reporter)
    with (
        claim_files(plan, request.write, reporter, keep=request.keep) as pending,
        # 5. GPTQ: round those files' tensors to their planned types, unless a trial has. It locks
        #    a folder of its own. Another way to round goes here, and also gives `Rounded`.
        _gptq(pending.layouts, settings, data) as rounded,
    ):
        # 6. Write: copy the rounded tensors, and read and encode all the others.
        write_files(pending, rounded, reporter, request.hand_off)
    candidates = request.pruning_choice.candidates if request.pruning_choice else ()
    result = replace(
        pending.result, calibration=coverage, pruning=pruning, pruning_candidates=candidates
    )
    return plan, write_companions(companions, result, reporter)


def settle_pruning(
    content: ModelContent, request: ConversionRequest, reporter: Reporter
) -> ConversionRequest:
    """Choose the number that --prune-experts auto stands for. Other requests stay as they are.

    That takes steps 2 and 3 on the whole model, whose results the pipeline then finds on the disk.
    """
    if request.removed_experts is not None:
        return request
    from .optimize.calibration import calibrate
    from .optimize.preflight import preflight
    from .optimize.prune import auto
    from .optimize.text_choice import choose_calibration_text

    require_consistent(request := completed(request, content, reporter), content)
    settings = _plan_settings(request, request.imatrix)
    fewest = auto.fewest_that_fit(
        content, request, replace(settings, imatrix_is_pending=request.makes_imatrix)
    )
    if request.write.dry_run:
        reporter.notice(
            "This is the least pruning that reaches the size. The real run also tries up to "
            f"{auto.MOST_TRIALS} numbers of experts, which the names depend on."
        )
        return fewest
    outline, text = _outline(content, fewest), choose_calibration_text(content, request, reporter)
    planned = replace(settings, imatrix=outline.imatrix)
    gptq_scope = preflight(outline.content, text, fewest, planned, reporter)
    with calibrate(content, text, request, reporter) as data:
        settings = replace(settings, imatrix=data.imatrix, gptq=gptq_scope)
        write_trial = partial(_write_trial, settings, data)
        return auto.by_measuring(data, request, fewest.removed_experts or 0, settings, write_trial)


def _outline(content: ModelContent, request: ConversionRequest) -> Outline:
    if not request.prunes:
        if request.imatrix:
            require_unsliced(request.imatrix, content.metadata)
        return Outline(content, request.imatrix, request)
    from .optimize.prune.outline import outline_pruning

    return outline_pruning(content, request)


def _plan_settings(request: ConversionRequest, imatrix: Imatrix | None) -> PlanSettings:
    return PlanSettings(
        request.write.shards,
        request.allow_requantize,
        imatrix,
        request.imatrix_is_pending,
        copies=request.copies,
        warns_of_rounding=request.warns_of_rounding,
    )


def _gptq(
    layouts: Mapping[Path, Layout],
    settings: PlanSettings,
    data: "CalibrationData | None",
    *,
    keep_cache: bool = False,
) -> AbstractContextManager[Rounded]:
    """Run GPTQ for the files that ask for it. `keep_cache` leaves its work on the disk."""
    if not (settings.gptq and data):
        return nullcontext({})
    from .optimize.gptq.rounding import round_outputs

    return round_outputs(layouts, settings.gptq, data, keep_cache=keep_cache)


def _round_ahead(
    settings: PlanSettings, data: "CalibrationData", layouts: Sequence[Layout]
) -> None:
    """Run step 5 for several mixes in one sweep. Their trials and the real outputs reuse it."""
    with _gptq(
        {Path(str(n)): each for n, each in enumerate(layouts)}, settings, data, keep_cache=True
    ):
        pass


def _write_trial(settings: PlanSettings, data: "CalibrationData", plan: Plan, path: Path) -> None:
    """Run steps 5 and 6 for a file that the search tries. The real output reuses GPTQ's work."""
    options = WriteOptions(output=path, threads=data.workspace.devices.threads)
    with (
        claim_files(plan, options, Quiet()) as pending,
        _gptq(pending.layouts, settings, data, keep_cache=True) as rounded,
    ):
        write_files(pending, rounded, Quiet())
