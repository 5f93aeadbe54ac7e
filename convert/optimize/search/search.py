"""Answer each request for a size with a mix.

1. Up to four chunks are held out, and the rest make the imatrix.
2. A few rows give each tensor's distortion in each type (../distortion.py). That includes rounding
   its input to 8 bits, which costs more for K types.
3. A probe gives a group of tensors twice Q4_0's error, and measures the KL divergence (probing.py).
   Each kind of tensor has five groups, and the costly ones are halved up to 20 times in all, so the
   number of probes does not grow with the model (sensitivity.py).
4. A knapsack takes the upgrades that save the most for each byte (allocate.py). If that mix is too
   slow, time is added to the cost, at the lowest price that makes it fast enough (speed.py).
5. Up to five mixes of Q4_K_M's size weigh the inputs' rounding and the output tensor differently.
   They are tried on the held-out chunks, and the best weighing serves every size (refining.py).
6. The result and the nearest stock type run on verify's text, which nothing was tuned on. These are
   the printed figures. If ours is worse there, a stock mix that fits takes its place.
"""

from collections.abc import Callable, Sequence

from ....quant.mix import Mix
from ...content import ModelContent
from ...targets import ChosenMix, MixRequest, MixSearch
from ...write.plan import Layout, PlanSettings
from ..workspace import CalibrationData
from .measuring import measure_costs
from .refining import choose, judge
from .sensitivity import prior_costs
from .space import MixSpace
from .trials import TrialRunner, WriteTrial


def with_stock_types(
    content: ModelContent, mixes: Sequence[Mix | MixRequest], *, is_calibrated: bool
) -> list[Mix | MixRequest]:
    """Name each request for a size after the stock type that is nearest to it.

    No text, imatrix or measurement enters into that, so a dry run gives the same names.
    """
    space = MixSpace(content, PlanSettings(imatrix_is_pending=is_calibrated))
    return [
        mix.with_stock(space.nearest(mix))
        if isinstance(mix, MixRequest) and mix.lacks_type
        else mix
        for mix in mixes
    ]


def by_rule(
    content: ModelContent, mixes: Sequence[Mix | MixRequest], settings: PlanSettings
) -> list[Mix]:
    """Choose each request's mix from the costs that roles.py expects, without running the model."""
    space = MixSpace(content, settings)

    def answer(request: MixRequest) -> ChosenMix:
        mix = space.best(request, prior_costs(space.roles))
        stock, speed = space.nearest(request).name, space.relative_speed(mix, request)
        search = MixSearch(space.limit(request), stock_type=stock, relative_speed=speed)
        return ChosenMix(**vars(mix), search=search)

    return [answer(mix) if isinstance(mix, MixRequest) else mix for mix in mixes]


def by_measuring(
    content: ModelContent,
    mixes: Sequence[Mix | MixRequest],
    settings: PlanSettings,
    data: CalibrationData,
    write_trial: WriteTrial,
    round_ahead: Callable[[Sequence[Layout]], None],
) -> list[Mix]:
    """Probe what each type costs each tensor, and then choose each request's mix by trials.

    `round_ahead` gets all the mixes before their final trials, so that GPTQ can share its work.
    """
    space = MixSpace(content, settings)
    costs = measure_costs(space, data.workspace, data.text)
    runner = TrialRunner(space.unsplit(), data, write_trial)
    chosen = {m: choose(m, costs, space, runner) for m in mixes if isinstance(m, MixRequest)}
    round_ahead(runner.untried([*chosen.values()]))
    return [judge(m, chosen[m], space, runner) if isinstance(m, MixRequest) else m for m in mixes]
