"""The parts of a rule of `check`: the model that it looks at, and the faults that it finds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from ..convert.read.families import families_of
from ..model.model_file import Changes, ModelFile
from ..report import Reporter
from .reference import Reference

Severity = Literal["error", "warning"]
T = TypeVar("T")
WITH_SOURCE = "Run `glmtool repair --source CHECKPOINT`."


@dataclass(frozen=True)
class Finding:
    """One problem that `check` reports, with its evidence and how to fix it."""

    id: str
    severity: Severity
    evidence: str
    fix: str
    repairable: bool = False
    """True if `repair` can fix it, given the same source."""
    caveat: str | None = None
    """What the user must still do after the repair."""


@dataclass(frozen=True)
class Fault:
    """What a rule yields. The rule's id and remedy are added to make a `Finding`."""

    evidence: str
    changes: Changes | None = None
    """The changes to the metadata that repair it, or None if `repair` cannot."""
    remedy: str | None = None
    """What the user can do, if it can be said more exactly than the rule does."""
    is_doubtful: bool = False
    """True if it may be harmless, which makes the finding a warning."""
    caveat: str | None = None


@dataclass(frozen=True)
class FindingKind:
    """One row of docs/findings.md."""

    id: str
    severity: Severity
    meaning: str
    remedy: str
    """What the user can do when `repair` cannot fix it."""

    def finding(self, fault: Fault) -> Finding:
        """Make the finding that reports a fault of this kind."""
        repairable = fault.changes is not None
        fix = "`glmtool repair` fixes it." if repairable else fault.remedy or self.remedy
        severity = "warning" if fault.is_doubtful else self.severity
        return Finding(self.id, severity, fault.evidence, fix, repairable, fault.caveat)


class CheckedModel(ModelFile):
    """A model with its findings so far. A rule sees the metadata with earlier repairs applied."""

    def __init__(self, model: ModelFile, *, deep: bool, reporter: Reporter) -> None:
        super().__init__(model.shards, model.gap)
        self.header = model.header
        self.deep, self.reporter = deep, reporter
        self.reference: Reference | None = None
        self.projector: ModelFile | None = None
        """The one that the user has named."""
        self.findings: list[Finding] = []
        self.unchecked: list[str] = []
        self.answers: dict[object, Any] = {}
        self._unrepaired: set[str] = set()

    @property
    def is_glm(self) -> bool:
        """True for a GLM. The vocabulary counts too, since other models share its architectures."""
        return any(f.is_glm for f in families_of(self.architecture)) and self.has_glm_vocabulary

    def record(self, kind: FindingKind, fault: Fault, *, is_ignored: bool) -> None:
        """Add a fault to the findings, and apply its repair unless its kind is ignored."""
        if not is_ignored:
            self.findings.append(kind.finding(fault))
        if is_ignored or fault.changes is None:
            self._unrepaired.add(kind.id)
        else:
            self.apply(fault.changes)

    def has_unrepaired(self, *ids: str) -> bool:
        """True if an earlier rule with one of these ids found a fault that is not repaired."""
        return not self._unrepaired.isdisjoint(ids)


def once(ask: Callable[[CheckedModel], T]) -> Callable[[CheckedModel], T]:
    """Remember the result of slow work that several rules need, for each model."""

    def remembered(model: CheckedModel) -> T:
        if ask not in model.answers:
            model.answers[ask] = ask(model)
        return model.answers[ask]

    return remembered


Faults = Iterator[Fault]
RuleFunction = Callable[[CheckedModel], Faults]


@dataclass(frozen=True)
class Rule:
    """A kind of finding, and the function that looks for it."""

    kind: FindingKind
    find_faults: RuleFunction


def rule(id: str, severity: Severity, remedy: str = "") -> Callable[[RuleFunction], Rule]:
    """Make a function a rule. Its docstring is the finding's entry in docs/findings.md."""

    def make(function: RuleFunction) -> Rule:
        meaning = " ".join((function.__doc__ or "").split())
        return Rule(FindingKind(id, severity, meaning, remedy), function)

    return make
