"""A row for each file of a release, and for each that it was compared with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ..audit.verification.behaviour import Behaviour
from ..audit.verification.outcome import StepResult
from ..audit.verification.results import Verification
from ..measure.quality import Quality
from .folder import ReleasedModel
from .rivals import Rival

Standing = Literal["planned", "baseline", "released", "left out", "compared"]


@dataclass(frozen=True)
class FileSummary:
    """One model's size and figures. A dry run knows only the first three fields."""

    name: str
    standing: Standing
    size: int
    quality: Quality | None = None
    behaviour: Behaviour | None = None
    steps: tuple[StepResult, ...] = ()
    relative_speed: float | None = None
    """A searched mix's estimated speed of decoding on a CPU, over the stock type's."""


def summaries_of(
    models: Sequence[ReleasedModel], rivals: Mapping[Rival, Verification]
) -> tuple[FileSummary, ...]:
    """Sum up the models that the gate has run, of which the baseline is first, and the rivals."""
    rows = []
    for model in models:
        result = model.verification
        assert result is not None
        standing = "left out" if not result.passed else "released" if rows else "baseline"
        speed = model.search.relative_speed if model.search else None
        rows.append(_summary(str(model.name), standing, model.size, result, speed))
    rows += [_summary(each.label, "compared", its.size, its) for each, its in rivals.items()]
    return tuple(rows)


def _summary(
    name: str, standing: Standing, size: int, result: Verification, speed: float | None = None
) -> FileSummary:
    return FileSummary(name, standing, size, result.quality, result.behaviour, result.steps, speed)
