"""What `verify` returns, for one file and for several."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Self

from ...measure.quality import Quality, paired_difference
from .behaviour import Behaviour
from .outcome import StepResult


@dataclass(frozen=True)
class Verification:
    """The result of `verify`: each step, and the figures against a baseline if there was one."""

    file: str
    steps: tuple[StepResult, ...]
    quality: Quality | None = None
    perplexity: float | None = None
    """None unless it was run on a text. It needs no baseline."""
    perplexity_error: float | None = None
    size: int = 0
    """The bytes of all its shards."""
    behaviour: Behaviour | None = None
    baseline_behaviour: Behaviour | None = None
    replies: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """What it wrote for each built-in request."""

    @property
    def passed(self) -> bool:
        """True if no step failed."""
        return all(step.status != "failed" for step in self.steps)

    def json_fields(self) -> dict[str, object]:
        return {"passed": self.passed, **vars(self)}

    @property
    def evidence(self) -> str:
        """What the steps that failed saw."""
        return " ".join(f"{s.name}: {s.detail}" for s in self.steps if s.status == "failed")

    def overruling(self, names: Collection[str]) -> Self:
        """Return the result in which these steps do not fail the file."""
        steps = (
            replace(s, verdict="overruled") if s.status == "failed" and s.name in names else s
            for s in self.steps
        )
        return replace(self, steps=tuple(steps))


@dataclass(frozen=True)
class FileDifference:
    """By how much one file's KL divergence is above another's, on the same chunks."""

    better: str
    worse: str
    kl_divergence: float
    kl_divergence_error: float
    within_noise: bool
    """True if its 95% confidence interval holds zero."""
    too_short: bool
    """True if only more text can tell which is better."""


@dataclass(frozen=True)
class Ranking:
    """The result of `compare`: each file, in the order given, and each pair that was measured."""

    files: tuple[Verification, ...]
    differences: tuple[FileDifference, ...]

    @property
    def passed(self) -> bool:
        """True if every file passed."""
        return all(file.passed for file in self.files)

    def json_fields(self) -> dict[str, object]:
        """One file alone has the JSON of its Verification."""
        files = [file.json_fields() for file in self.files]
        several = {"passed": self.passed, "files": files, "differences": self.differences}
        return several if files[1:] else files[0]


def ranking_of(files: Sequence[Verification]) -> Ranking:
    """Compare each pair of files that were measured against one baseline."""
    measured = [(each.file, each.quality) for each in files if each.quality]
    measured.sort(key=lambda pair: pair[1].kl_divergence)
    differences = (
        FileDifference(better, worse, **vars(paired_difference(higher, lower)))
        for (better, lower), (worse, higher) in combinations(measured, 2)
    )
    return Ranking(tuple(files), tuple(differences))
