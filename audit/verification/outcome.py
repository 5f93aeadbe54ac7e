"""What each step of `verify` found."""

from dataclasses import dataclass, field
from typing import Literal

FLAWS = ("degraded", "overruled")
"""The verdicts that let a file through, although the step found it wanting."""


@dataclass(frozen=True)
class StepResult:
    """What came of one step of `verify`, and a sentence about what it saw."""

    name: str
    verdict: Literal["passed", "failed", "degraded", "skipped", "inconclusive", "overruled"]
    detail: str
    status: Literal["passed", "failed", "skipped"] = field(init=False)
    """The verdict in short: a step that neither passed nor failed counts as skipped."""

    def __post_init__(self) -> None:
        is_decided = self.verdict in ("passed", "failed")
        object.__setattr__(self, "status", self.verdict if is_decided else "skipped")


def judged(name: str, passed: bool, detail: str) -> StepResult:
    """Return the result of a step that passed or failed."""
    return StepResult(name, "passed" if passed else "failed", detail)


def skipped(name: str, detail: str) -> StepResult:
    """Return the result of a step that could not run."""
    return StepResult(name, "skipped", detail)


def inconclusive(name: str, detail: str) -> StepResult:
    """Return the result of a step that ran, and was too loose to tell."""
    return StepResult(name, "inconclusive", detail)


def degraded(name: str, detail: str) -> StepResult:
    """Return the result of a step that found the file clearly worse, but not ruined."""
    return StepResult(name, "degraded", detail)
