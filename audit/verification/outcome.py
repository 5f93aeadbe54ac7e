"""What each step of `verify` found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Step:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


def judged(name: str, passed: bool, detail: str) -> Step:
    return Step(name, "passed" if passed else "failed", detail)
