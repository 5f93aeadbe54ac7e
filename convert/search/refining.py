"""Try the mix that the probes suggest for real, beside a few near it and llama-quantize's own."""

from dataclasses import replace
from functools import partial

from ...options.output import UNSPLIT
from ...quant.mix import Mix
from ...quant.sensitivity import Costs
from ..plan import Layout, MixSearch
from .space import MixSpace
from .workspace import Workspace

_INPUT_FACTOR, _HEAD_FACTOR = 4, 2
MOST_TRIALS = 7


def refine(
    wanted: Mix, costs: Costs, space: MixSpace, workspace: Workspace
) -> tuple[Mix, MixSearch]:
    """The best of the mixes that are tried, and how it compares."""
    whole, limit = replace(space, shards=UNSPLIT), space.limit(wanted)

    def divergence(layout: Layout) -> float:
        assert layout.mix
        found = workspace.try_out(whole.plan(layout.mix))
        step(f"KL divergence {found:.4f}")
        return found

    with workspace.reporter.steps(f"Trying mixes for {wanted.name}", MOST_TRIALS) as step:
        best = space.best(wanted, costs)
        least = divergence(best)
        # Probes are least sure of these two: they never round an input, and reach few of the
        # output's rows. Each is moved up, and then down if that did not help.
        for vary in (_weighing_inputs, partial(_weighing_head, space.head)):
            for direction in (1, -1):
                varied = vary(costs, direction)
                if (found := divergence(layout := space.best(wanted, varied))) < least:
                    best, least, costs = layout, found, varied
                    break
        stock = space.stock(wanted)
        nearest, its_divergence = stock[0], divergence(stock[0])
        fitting = next((layout for layout in stock if layout.size <= limit), None)
        if fitting and (found := divergence(fitting)) < least:
            best, least = fitting, found
    assert best.mix and nearest.mix
    return replace(best.mix, name=wanted.name), MixSearch(
        limit, least, nearest.mix.name, nearest.size, its_divergence
    )


def _weighing_inputs(costs: Costs, direction: int) -> Costs:
    return costs._replace(input_weight=_INPUT_FACTOR**direction)


def _weighing_head(head: str, costs: Costs, direction: int) -> Costs:
    return costs.stressing(head, _HEAD_FACTOR**direction) if head in costs.sensitivities else costs
