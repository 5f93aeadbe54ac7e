"""Rehearse a conversion that runs the model, so that what would fail is refused before the work."""

from dataclasses import replace

from ...report import Quiet, Reporter
from ..content import ModelContent
from ..request import ConversionRequest
from ..write.outputs import require_writable
from ..write.plan import GptqScope, PlanSettings, make_plan
from .estimate import describe_steps, estimate_measuring, estimate_rounding, require_memory
from .gptq.rounding import gptq_scope, outline_sweep
from .search import search
from .text import CalibrationText
from .workspace import work_home


def preflight(
    content: ModelContent,
    text: CalibrationText,
    request: ConversionRequest,
    settings: PlanSettings,
    reporter: Reporter,
) -> GptqScope | None:
    """Refuse a size, a path or a need for memory that cannot be met, and say the cost.

    That takes a trace of the model's graph, so it also returns what GPTQ will cover.
    """
    sweep = outline_sweep(content, text, request.devices) if request.uses_gptq else None
    scope = sweep and gptq_scope(sweep.schedule, text)
    settings = replace(settings, imatrix_is_pending=request.makes_imatrix, gptq=scope)
    plan = make_plan(content, search.by_rule(content, request.mixes, settings), Quiet(), settings)
    if not request.write.dry_run:
        require_writable(plan, request.write)
        if sweep:
            require_memory(sweep, text)
    steps = [estimate_measuring(content, text, request, settings)]
    steps += [estimate_rounding(sweep, text, plan.layouts)] if sweep else []
    if request.on_estimate:
        for step in (step for step in steps if step.seconds):
            request.on_estimate(step.describe(work_home(request)), step.seconds)
    for line in describe_steps(steps, work_home(request), plan.layouts):
        reporter.notice(line)
    return scope
