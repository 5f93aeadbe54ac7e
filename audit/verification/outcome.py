"""What each step of `verify` found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class StepResult:
    """Whether one step of `verify` passed, and a sentence about what it saw."""

    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


def judged(name: str, passed: bool, detail: str) -> StepResult:
    """Return the result of a step that passed or failed."""
    return StepResult(name, "passed" if passed else "failed", detail)


def skipped(name: str, detail: str) -> StepResult:
    """Return the result of a step that could not run."""
    return StepResult(name, "skipped", detail)
