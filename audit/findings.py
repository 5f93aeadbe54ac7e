"""What a rule is, and what it finds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from ..convert.families import families_of
from ..modelfile.model_file import Changes, ModelFile
from ..report import Reporter
from .reference import Reference

Severity = Literal["error", "warning"]
T = TypeVar("T")
WITH_SOURCE = "Run `glmtool repair --source CHECKPOINT`."


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    evidence: str
    fix: str
    repairable: bool = False
    """By `repair`, with the same source."""
    caveat: str | None = None
    """What its repair leaves to be done."""


@dataclass(frozen=True)
class Fault:
    evidence: str
    changes: Changes | None = None
    """What repairs it."""
    is_doubtful: bool = False
    """It is then only a warning."""
    caveat: str | None = None


@dataclass(frozen=True)
class Kind:
    id: str
    severity: Severity
    meaning: str
    remedy: str
    """For when `repair` cannot."""

    def finding(self, fault: Fault) -> Finding:
        repairable = fault.changes is not None
        fix = "`glmtool repair` fixes it." if repairable else self.remedy
        severity = "warning" if fault.is_doubtful else self.severity
        return Finding(self.id, severity, fault.evidence, fix, repairable, fault.caveat)


class Subject(ModelFile):
    """What rules look at. Each sees the metadata as the rules before it would repair it."""

    def __init__(self, model: ModelFile, *, deep: bool, reporter: Reporter) -> None:
        super().__init__(model.shards, model.gap)
        self.header = model.header
        self.deep, self.reporter = deep, reporter
        self.reference: Reference | None = None
        self.findings: list[Finding] = []
        self.unchecked: list[str] = []
        self.answers: dict[object, Any] = {}
        self._stuck: set[str] = set()

    @property
    def is_glm(self) -> bool:
        """True for a GLM. The vocabulary counts too, since other models share its architectures."""
        return any(f.is_glm for f in families_of(self.architecture)) and self.has_glm_vocabulary

    def record(self, kind: Kind, fault: Fault, *, is_ignored: bool) -> None:
        if not is_ignored:
            self.findings.append(kind.finding(fault))
        if is_ignored or fault.changes is None:
            self._stuck.add(kind.id)
        else:
            self.apply(fault.changes)

    def is_stuck_on(self, *ids: str) -> bool:
        """One of these was found, and stays."""
        return not self._stuck.isdisjoint(ids)


def once(ask: Callable[[Subject], T]) -> Callable[[Subject], T]:
    """For slow work that several rules need."""

    def remembered(subject: Subject) -> T:
        if ask not in subject.answers:
            subject.answers[ask] = ask(subject)
        return subject.answers[ask]

    return remembered


Faults = Iterator[Fault]
Test = Callable[[Subject], Faults]


@dataclass(frozen=True)
class Rule:
    kind: Kind
    test: Test = field(repr=False)


def rule(id: str, severity: Severity, remedy: str = "") -> Callable[[Test], Rule]:
    """The function's docstring is the finding's entry in docs/findings.md."""

    def make(test: Test) -> Rule:
        meaning = " ".join((test.__doc__ or "").split())
        return Rule(Kind(id, severity, meaning, remedy), test)

    return make
