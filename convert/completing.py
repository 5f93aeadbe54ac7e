"""Complete a request with what depends on its model."""

from dataclasses import replace

from ..quant.mix import Mix, TensorTypeOverrides
from ..report import Quiet, Reporter
from .content import ModelContent
from .request import ConversionRequest, is_never_whole
from .write.choose import NeedsImatrixError
from .write.plan import PlanSettings, make_plan


def completed(
    request: ConversionRequest, content: ModelContent, reporter: Reporter
) -> ConversionRequest:
    """Add what depends on the model: calibration for a type that needs it, and targets' names."""
    if not content.tensors:
        return request
    if not request.has_imatrix and (needy := _needing_imatrix(request, content)):
        reporter.notice(
            f"{needy.name} needs an importance matrix, so the model is first calibrated on the "
            "default text. For another, give --calibrate or --imatrix."
        )
        request = replace(request, calibrates=True)
    if request.has_targets:
        from .optimize.search.search import with_stock_types

        is_calibrated = request.has_imatrix or request.uses_gptq
        request = replace(
            request, mixes=with_stock_types(content, request.mixes, is_calibrated=is_calibrated)
        )
    return request


def _needing_imatrix(request: ConversionRequest, content: ModelContent) -> Mix | None:
    """Find a mix that cannot do without an imatrix, if the model can be run to make one."""
    if is_never_whole(request, content) or content.is_mtp_alone:
        return None
    for mix in (mix for mix in request.mixes if isinstance(mix, Mix) and not mix.gptq):
        # Asking llama.cpp takes a moment, which the usual types are spared.
        if mix.type.name.startswith(("IQ", "Q2")) or mix.overrides != TensorTypeOverrides():
            try:
                make_plan(content, [mix], Quiet(), PlanSettings(allow_requantize=True))
            except NeedsImatrixError:
                return mix
    return None
