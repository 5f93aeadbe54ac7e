"""The steps of a conversion, in their order. `convert`, `quantize` and `release` all run these.

Each step of optimize/ is imported where it runs, so a plain conversion imports none of them.
"""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..options.output import WriteOptions
from ..quant.mix import Mix
from ..report import Quiet, Reporter
from .content import ModelContent
from .request import ConversionRequest, completed, require_consistent
from .write.companions import prepare_companions, write_companions
from .write.outputs import PendingFiles, claim_files, write_files
from .write.plan import Plan, PlanSettings, make_plan
from .write.result import Conversion
from .write.stream import Rounded

if TYPE_CHECKING:
    from .optimize.workspace import CalibrationData


def run_pipeline(
    content: ModelContent, request: ConversionRequest, reporter: Reporter
) -> tuple[Plan, Conversion]:
    """Turn a model into the files that were asked for. Returns their plan, and the result."""
    # 1. Read. The verb has done that: `content` is a checkpoint's or a GGUF's lazy tensors.
    #    A method that changes the weights, such as pruning or AWQ, goes here. It gathers its
    #    statistics in a `calibrate` of its own, and the steps below then run on what it returns.
    require_consistent(request := completed(request, content, reporter), content)
    settings = PlanSettings(
        request.write.shards, request.allow_requantize, request.imatrix, request.imatrix_is_pending
    )
    mixes, data = [mix for mix in request.mixes if isinstance(mix, Mix)], None

    with ExitStack() as workspace_lock:
        # 2. Calibrate: get a text and an imatrix. A dry run only says what that would take.
        if request.runs_model:
            from .optimize.calibration import calibrate
            from .optimize.preflight import preflight
            from .optimize.text import read_calibration_text

            text = read_calibration_text(content, request)
            gptq_scope = preflight(content, text, request, settings, reporter)
            settings = replace(settings, imatrix_is_pending=request.makes_imatrix, gptq=gptq_scope)
            if not request.write.dry_run:
                data = workspace_lock.enter_context(calibrate(content, text, request, reporter))
                settings = replace(settings, imatrix=data.imatrix, imatrix_is_pending=False)

        # 3. Search: answer each request for a size with a mix. With --gptq, the last trial of the
        #    best mix already runs step 5, and leaves its rounded tensors on the disk.
        if request.has_targets:
            from .optimize.search import search

            if data and request.measures:
                write_trial = partial(_write_trial, settings, data)
                mixes = search.by_measuring(content, request.mixes, settings, data, write_trial)
            else:
                mixes = search.by_rule(content, request.mixes, settings)

    # 4. Plan: fix each tensor's type and offset, and find the files that are not finished yet.
    plan = make_plan(content, mixes, reporter, settings)
    companions = prepare_companions(plan, request.companions, request.write, reporter)
    with (
        claim_files(plan, request.write, reporter, keep=request.keep) as pending,
        # 5. GPTQ: round those files' tensors to their planned types, unless a trial has. It locks
        #    a folder of its own. Another way to round goes here, and also gives `Rounded`.
        _gptq(pending, settings, data) as rounded,
    ):
        # 6. Write: copy the rounded tensors, and read and encode all the others.
        write_files(pending, rounded, reporter, request.hand_off)
    return plan, write_companions(companions, pending.result, reporter)


def _gptq(
    pending: PendingFiles,
    settings: PlanSettings,
    data: "CalibrationData | None",
    *,
    keep_cache: bool = False,
) -> AbstractContextManager[Rounded]:
    """Run GPTQ for the pending files that ask for it. `keep_cache` leaves its work on the disk."""
    if not (settings.gptq and data):
        return nullcontext({})
    from .optimize.gptq.rounding import round_outputs

    return round_outputs(pending.layouts, settings.gptq, data, keep_cache=keep_cache)


def _write_trial(settings: PlanSettings, data: "CalibrationData", plan: Plan, path: Path) -> None:
    """Run steps 5 and 6 for a file that the search tries. The real output reuses GPTQ's work."""
    options = WriteOptions(output=path, threads=data.workspace.devices.threads)
    with (
        claim_files(plan, options, Quiet()) as pending,
        _gptq(pending, settings, data, keep_cache=True) as rounded,
    ):
        write_files(pending, rounded, Quiet())
