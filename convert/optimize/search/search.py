"""Answer each request for a size with a mix. docs/best-size.md explains the method."""

from collections.abc import Sequence

from ....quant.mix import Mix
from ...content import ModelContent
from ...targets import ChosenMix, MixRequest, MixSearch
from ...write.plan import PlanSettings
from ..workspace import CalibrationData
from .measuring import measure_costs
from .refining import refine
from .sensitivity import prior_costs
from .space import MixSpace
from .trials import TrialRunner, WriteTrial, reference_logits


def with_stock_types(
    content: ModelContent, mixes: Sequence[Mix | MixRequest], *, is_calibrated: bool
) -> list[Mix | MixRequest]:
    """Name each request for a size after the stock type that is nearest to it.

    No text, imatrix or measurement enters into that, so a dry run gives the same names.
    """
    space = MixSpace(content, PlanSettings(imatrix_is_pending=is_calibrated))
    return [
        mix.with_stock(next(iter(space.stock(mix))))
        if isinstance(mix, MixRequest) and mix.lacks_type
        else mix
        for mix in mixes
    ]


def by_rule(
    content: ModelContent, mixes: Sequence[Mix | MixRequest], settings: PlanSettings
) -> list[Mix]:
    """Choose each request's mix from the costs that roles.py expects, without running the model."""
    space = MixSpace(content, settings)

    def choose(request: MixRequest) -> ChosenMix:
        mix = space.best(request, prior_costs(space.roles))
        return ChosenMix(**vars(mix), search=MixSearch(space.limit(request)))

    return [choose(mix) if isinstance(mix, MixRequest) else mix for mix in mixes]


def by_measuring(
    content: ModelContent,
    mixes: Sequence[Mix | MixRequest],
    settings: PlanSettings,
    data: CalibrationData,
    write_trial: WriteTrial,
) -> list[Mix]:
    """Probe what each type costs each tensor, and then choose each request's mix by trials."""
    space = MixSpace(content, settings)
    costs = measure_costs(space, data.workspace, data.text)
    runner = TrialRunner(space.unsplit(), data, reference_logits(data), write_trial)
    return [refine(m, costs, space, runner) if isinstance(m, MixRequest) else m for m in mixes]
