"""Make the drafter that a plan names, with the model and the context that it needs."""

from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from ...model.model_file import ModelFile
from ...native import devices
from ...native.context import Context
from ...native.model import ALL_LAYERS, Model
from ...options.hardware import Hardware
from ...report import UnsupportedError
from .drafter import Drafter
from .lookup import LookupDrafter
from .mtp import MtpDrafter
from .plan import DraftPlan
from .small import SmallModelDrafter


def load_drafter(
    plan: DraftPlan, target: Context, stop_ids: Collection[int], stack: ExitStack
) -> Drafter:
    """Load the sources of guesses as one drafter. `stack` is given whatever must be closed."""
    lookup = LookupDrafter(stop_ids) if plan.lookup else Drafter()
    if plan.small:
        model = stack.enter_context(closing(_small_model(plan.small, target.model)))
        if model.has_mtp:
            context = stack.enter_context(closing(target.for_drafts(model)))
            return MtpDrafter(context, target, lookup)
        if model.is_recurrent:
            raise UnsupportedError(
                f"{plan.small} cannot draft, as its recurrent state cannot take a guess back."
            )
        context = stack.enter_context(closing(target.for_drafts(model)))
        return SmallModelDrafter(context, target.model.vocab_size, lookup)
    if plan.mtp:
        return MtpDrafter(stack.enter_context(closing(target.for_drafts())), target, lookup)
    return lookup


def _small_model(file: ModelFile, target: Model) -> Model:
    """It goes where the target's output is, which is where the placement has counted it."""
    hardware = replace(Hardware(), **target.hardware.buffer_settings)
    *_, device = target.layers_by_device
    shares = [] if device == "CPU" else [float(gpu.name == device) for gpu in devices.gpus()]
    load = partial(Model, file.path, overlay=file.overlay, mtp=file.is_mtp_alone)
    if not any(shares):  # on a worker, each guess would cost a round trip
        return load(gpu_layers=0, hardware=hardware)
    return load(gpu_layers=ALL_LAYERS, hardware=replace(hardware, tensor_split=shares))
