"""Choose among a model's types, by their quality and by their speed in the loader's plan."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..engine.capacity import Capacity, fits
from ..engine.context_size import contexts_for
from ..engine.placement import Placement
from ..engine.profile import Profile
from ..engine.speed import tokens_per_second, typical_bandwidths
from ..report import GlmtoolError

# Above Q8_0 replies are no better. A legacy type is worse than a K or IQ type of its size.
_UNQUANTISED = re.compile(r"(?i)FP?(16|32)$")
_LEGACY = re.compile(r"(?i)(?<![A-Z])Q[45]_[01](_\d_\d)?$")
_Q4_K_M, _Q8_0 = 4.85, 8.5  # bits a weight
_LOSS_AT_Q4_K_M = 0.2  # as bad as being about a fifth slower
_LOSS_FOR_A_BIT = 3  # the KL divergence about triples with each bit that is taken away
_FAST_ENOUGH, _FASTEST_NOTICED = 30, 100  # tokens a second
_WORTH_OF_MORE_SPEED, _WORTH_OF_CONTEXT = 0.3, 0.2  # against that of speed below _FAST_ENOUGH
SLOWEST = 1
"""In tokens a second. A type that is slower because of the disk is not taken unless it is named."""


@dataclass(frozen=True)
class Candidate:
    """One type of a model, with its size in bytes."""

    label: str
    size: int
    profile: Profile | None = None
    refusal: GlmtoolError | None = None
    """Why it cannot load, if it has no profile."""

    def plan(self, machine: Capacity, context: int | None) -> Placement | None:
        """Return the loader's plan for a value of -c, unless the file cannot load."""
        if not (model := self.profile):
            return None
        return machine.plan(model.footprint, contexts_for(context, model.trained_context))


def worth_pulling(labels: Collection[str]) -> list[str]:
    """Leave out unquantised types and then legacy ones, as long as some type remains."""
    for unwanted in (_UNQUANTISED, _LEGACY):
        labels = [label for label in labels if not unwanted.search(label)] or labels
    return list(labels)


def best_of(
    candidates: Sequence[Candidate], machine: Capacity, context: int | None
) -> Candidate | None:
    """Return the type that `pull` takes, if any runs here.

    Speeds are a typical machine's with this memory, so that a busy moment changes no choice.
    """
    wanted, bandwidths = worth_pulling([c.label for c in candidates]), typical_bandwidths(machine)
    ranked = []
    for each in candidates:
        plan = each.plan(machine, context) if each.label in wanted else None
        if plan and each.profile and fits(plan):
            speed = tokens_per_second(each.profile, plan, bandwidths)
            if speed >= SLOWEST or not plan.on_disk:
                ranked.append((_cost(each.profile.bits_per_weight, speed, plan.context), each))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _cost(bits_per_weight: float, speed: float, context: int) -> float:
    """Weigh the loss of quality against the logarithms of the speed and of the context.

    For a slow model whose time is in proportion to its size, the least cost is at about Q4_K_M.
    """
    loss = _LOSS_AT_Q4_K_M * _LOSS_FOR_A_BIT ** (_Q4_K_M - min(bits_per_weight, _Q8_0))
    needed = min(speed, _FAST_ENOUGH)
    worth = math.log(needed) + _WORTH_OF_MORE_SPEED * math.log(
        min(speed, _FASTEST_NOTICED) / needed
    )
    return loss - worth - _WORTH_OF_CONTEXT * math.log(context)
