"""Correct the probes by trying whole mixes, and set the result beside llama-quantize's own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ....options.output import UNSPLIT
from ....quant.mix import Mix, Target, usual_mix
from ....report import DamagedError, OptionError
from ...write.plan import Layout, MixSearch
from ..workspace import NOT_FINITE, Workspace
from .sensitivity import Costs
from .space import MixSpace

_INPUT_FACTOR, _HEAD_FACTOR = 4, 2
_TUNED_AT = "Q4_K_M"
TUNING_TRIALS, TRIALS_A_SIZE = 5, 3

Trial = Callable[[Layout], float]


def refine(
    wanted: Mix, costs: Costs, space: MixSpace, workspace: Workspace
) -> tuple[Mix, MixSearch]:
    """The best of the mixes that are tried, and how it compares."""
    whole, limit = replace(space, shards=UNSPLIT), space.limit(wanted)

    def divergence(layout: Layout) -> float:
        """Feedback takes too long for every trial, so mixes are compared without it."""
        assert layout.mix
        found = workspace.try_out(whole.plan(replace(layout.mix, gptq=False)))
        step(f"KL divergence {found:.4f}")
        return found

    label, total = f"Trying mixes for {wanted.name}", TUNING_TRIALS + TRIALS_A_SIZE
    with workspace.reporter.steps(label, total) as step:
        best = space.best(wanted, _tuned(costs, wanted, whole, divergence))
        least, stock = divergence(best), space.stock(wanted)
        nearest, its_divergence = stock[0], divergence(stock[0])
        rivals = (
            space.plan(*(replace(each.mix, gptq=wanted.gptq) for each in stock if each.mix)).layouts
            if wanted.gptq
            else stock
        )
        fitting = next((layout for layout in rivals if layout.size <= limit), None)
        if fitting and (found := divergence(fitting)) < least:
            best, least = fitting, found
    assert best.mix and nearest.mix
    chosen = replace(best.mix, name=wanted.name)
    if chosen.gptq:
        least, its_divergence = (
            workspace.try_out(whole.plan(mix), unseen=True) for mix in (chosen, nearest.mix)
        )
    if least == NOT_FINITE:
        raise DamagedError(
            f"The logits of the best mix for {wanted.name} are not finite, so it overflows.",
            "Give a larger size, and run `glmtool check --deep` on the model.",
        )
    return chosen, MixSearch(limit, least, nearest.mix.name, nearest.size, its_divergence)


def _tuned(costs: Costs, wanted: Mix, space: MixSpace, divergence: Trial) -> Costs:
    """Every target is tuned at the same size, so a second one finds these trials already made."""
    (usual,) = space.plan(replace(usual_mix(_TUNED_AT), tuning=wanted.tuning)).layouts
    middling = replace(wanted, target=Target(size=usual.size), gptq=False)
    try:
        least = divergence(space.best(middling, costs))
    except OptionError:  # the rules' floors leave no mix of that size
        return costs
    # Probes are least sure of these two: they never round an input, and reach few of the
    # output's rows. Each is moved up, and then down if that did not help.
    for vary in (_weighing_inputs, partial(_weighing_head, space.head)):
        for direction in (1, -1):
            varied = vary(costs, direction)
            if (found := divergence(space.best(middling, varied))) < least:
                least, costs = found, varied
                break
    return costs


def _weighing_inputs(costs: Costs, direction: int) -> Costs:
    return costs._replace(input_weight=_INPUT_FACTOR**direction)


def _weighing_head(head: str, costs: Costs, direction: int) -> Costs:
    return costs.stressing(head, _HEAD_FACTOR**direction) if head in costs.sensitivities else costs
