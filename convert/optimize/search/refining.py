"""Correct the probes by trying whole mixes, and set the result beside llama-quantize's own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ....quant.mix import Mix, usual_mix
from ....report import DamagedError, OptionError
from ...targets import ChosenMix, MixRequest, MixSearch
from .sensitivity import TensorCosts
from .space import MixSpace
from .speed import LEAST_SPEED
from .trials import NOT_FINITE, Trial, TrialRunner

_INPUT_FACTOR, _HEAD_FACTOR = 4, 2
_TUNED_AT = "Q4_K_M"
_NOISE = 1.03  # a trial cannot tell two mixes apart that are predicted to be this near
_CLEAR_LEAD = 0.8  # a mix that is predicted to have this share of another's error needs no trial
TUNING_TRIALS, TRIALS_A_SIZE = 5, 2


def choose(request: MixRequest, costs: TensorCosts, space: MixSpace, runner: TrialRunner) -> Mix:
    """Choose the better of our mix and llama-quantize's nearest that fits."""

    def attempt(mix: Mix) -> Trial:
        trial = runner.run(mix)
        step(f"KL divergence {trial.kl_divergence:.4f}")
        return trial

    label, total = f"Trying mixes for {request.name}", TUNING_TRIALS + TRIALS_A_SIZE
    with runner.data.workspace.reporter.steps(label, total) as step:
        costs = _tuned(costs, request, runner.space, attempt)
        mix, rival = space.best(request, costs), _fitting_stock(request, space)
        if rival and space.cost(mix, costs) > _CLEAR_LEAD * space.cost(rival, costs):
            mix = min(attempt(mix), attempt(rival), key=lambda trial: trial.kl_divergence).mix
    return space.labelled(mix, request)


def judge(request: MixRequest, mix: Mix, space: MixSpace, runner: TrialRunner) -> ChosenMix:
    """Measure a finished mix beside the nearest stock type, and give way to that if worse."""
    nearest, size = next(iter(space.stock(request).items()))
    ours, theirs = runner.run(mix, final=True), runner.run(nearest, final=True)
    if ours.kl_divergence > theirs.kl_divergence and (rival := _fitting_stock(request, space)):
        other = runner.run(space.labelled(rival, request), final=True)
        ours = min(ours, other, key=lambda trial: trial.kl_divergence)
    if ours.kl_divergence == NOT_FINITE:
        raise DamagedError(
            f"The logits of the best mix for {request.name} are not finite, so it overflows.",
            "Give a larger size, and run `glmtool check --deep` on the model.",
        )
    search = MixSearch(
        space.limit(request),
        ours.kl_divergence,
        nearest.name,
        size,
        theirs.kl_divergence,
        space.relative_speed(ours.mix, request),
    )
    return ChosenMix(**vars(ours.mix), search=search)


def _fitting_stock(request: MixRequest, space: MixSpace) -> Mix | None:
    """The nearest stock mix that is within the request's size, and fast enough."""
    stock, limit = space.stock(request), space.limit(request)
    rivals = (replace(mix, gptq=request.gptq) for mix in stock)
    sizes = space.sizes(*rivals) if request.gptq else stock  # GPTQ's keys take room too
    fitting = (mix for mix, size in sizes.items() if size <= limit or request.keeps_stock_size)
    fast = (
        m for m in fitting if request.size_only or space.relative_speed(m, request) >= LEAST_SPEED
    )
    return next(fast, None)


def _tuned(
    costs: TensorCosts, request: MixRequest, space: MixSpace, attempt: Callable[[Mix], Trial]
) -> TensorCosts:
    """Correct the costs by trials at one size, which a second request then finds already made."""
    usual = space.layout(replace(usual_mix(_TUNED_AT), overrides=request.overrides))
    middling = replace(request, size=usual.size, gptq=False, size_only=True)
    try:
        best = space.best(middling, costs)
    except OptionError:  # the rules' floors leave no mix of that size
        return costs
    # Probes are least sure of these two: they never round an input, and reach few of the
    # output's rows. Each is moved up, and then down if that did not help.
    for vary in (_weighing_inputs, partial(_weighing_head, space.content.head)):
        for direction in (1, -1):
            mix = space.best(middling, varied := vary(costs, direction))
            matters = space.cost(best, varied) > _NOISE * space.cost(mix, varied)
            if matters and attempt(mix).kl_divergence < attempt(best).kl_divergence:
                best, costs = mix, varied
                break
    return costs


def _weighing_inputs(costs: TensorCosts, direction: int) -> TensorCosts:
    return costs._replace(input_weight=_INPUT_FACTOR**direction)


def _weighing_head(head: str, costs: TensorCosts, direction: int) -> TensorCosts:
    return costs.stressing(head, _HEAD_FACTOR**direction) if head in costs.sensitivities else costs
