"""Correct the probes by trying whole mixes, and set the result beside llama-quantize's own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ....quant.mix import Mix, usual_mix
from ....report import DamagedError, OptionError
from ...targets import ChosenMix, MixRequest, MixSearch
from .sensitivity import TensorCosts
from .space import MixSpace
from .trials import NOT_FINITE, Trial, TrialRunner

_INPUT_FACTOR, _HEAD_FACTOR = 4, 2
_TUNED_AT = "Q4_K_M"
TUNING_TRIALS, TRIALS_A_SIZE = 5, 3


def refine(
    request: MixRequest, costs: TensorCosts, space: MixSpace, runner: TrialRunner
) -> ChosenMix:
    """Choose the better of our mix and llama-quantize's nearest that fits, by trying both."""
    limit, stock = space.limit(request), space.stock(request)

    def attempt(mix: Mix) -> Trial:
        trial = runner.run(mix)
        step(f"KL divergence {trial.kl_divergence:.4f}")
        return trial

    label, total = f"Trying mixes for {request.name}", TUNING_TRIALS + TRIALS_A_SIZE
    with runner.data.workspace.reporter.steps(label, total) as step:
        best = attempt(space.best(request, _tuned(costs, request, runner.space, attempt)))
        nearest = attempt(next(iter(stock)))
        rivals = (replace(mix, gptq=request.gptq) for mix in stock)
        sizes = space.sizes(*rivals) if request.gptq else stock  # GPTQ's keys take room too
        fit = (mix for mix, size in sizes.items() if size <= limit or request.keeps_stock_size)
        if fitting := next(fit, None):
            best = min(best, attempt(fitting), key=lambda trial: trial.kl_divergence)
    mix = space.labelled(best.mix, request)
    if request.gptq:
        best, nearest = runner.run(mix, final=True), runner.run(nearest.mix, final=True)
    if best.kl_divergence == NOT_FINITE:
        raise DamagedError(
            f"The logits of the best mix for {request.name} are not finite, so it overflows.",
            "Give a larger size, and run `glmtool check --deep` on the model.",
        )
    comparison = nearest.mix.name, stock[nearest.mix], nearest.kl_divergence
    return ChosenMix(**vars(mix), search=MixSearch(limit, best.kl_divergence, *comparison))


def _tuned(
    costs: TensorCosts, request: MixRequest, space: MixSpace, attempt: Callable[[Mix], Trial]
) -> TensorCosts:
    """Correct the costs by trials at one size, which a second request then finds already made."""
    usual = space.layout(replace(usual_mix(_TUNED_AT), overrides=request.overrides))
    middling = replace(request, size=usual.size, gptq=False)
    try:
        least = attempt(space.best(middling, costs)).kl_divergence
    except OptionError:  # the rules' floors leave no mix of that size
        return costs
    # Probes are least sure of these two: they never round an input, and reach few of the
    # output's rows. Each is moved up, and then down if that did not help.
    for vary in (_weighing_inputs, partial(_weighing_head, space.content.head)):
        for direction in (1, -1):
            varied = vary(costs, direction)
            if (found := attempt(space.best(middling, varied)).kl_divergence) < least:
                least, costs = found, varied
                break
    return costs


def _weighing_inputs(costs: TensorCosts, direction: int) -> TensorCosts:
    return costs._replace(input_weight=_INPUT_FACTOR**direction)


def _weighing_head(head: str, costs: TensorCosts, direction: int) -> TensorCosts:
    return costs.stressing(head, _HEAD_FACTOR**direction) if head in costs.sensitivities else costs
