"""Check and verify each model of a release, up to the first fault."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...report import GlmtoolError, Reporter
from ..checking import check
from ..verification.baseline import Quality
from ..verification.verifying import verify

_LOGITS = ".baseline.logits"


class FaultError(GlmtoolError):
    """A file of the release failed a check."""


@dataclass(frozen=True, kw_only=True)
class Gate:
    source: Mapping[str, Any]
    machine: Mapping[str, Any]
    passage: Mapping[str, Any]
    """These three are keywords of `verify`."""
    max_kl: float | None
    reporter: Reporter

    def admit(self, models: Sequence[Path]) -> list[Quality | None]:
        """The first is the baseline. All are checked before any is run, which takes longer."""
        for model in models:
            self._check(model)
        baseline, *others = models
        logits = baseline.with_name(_LOGITS)
        try:
            self._verify(baseline, save_logits=logits, force=True, **self.passage)
            return [None, *(self._verify(m, baseline=logits, max_kl=self.max_kl) for m in others)]
        finally:
            logits.unlink(missing_ok=True)

    def _check(self, model: Path) -> None:
        self.reporter.notice(f"Checking {model.name}.")
        for finding in check(model, deep=True, reporter=self.reporter, **self.source).findings:
            message = f"{model}: {finding.id}: {finding.evidence}"
            if finding.severity == "error":
                raise FaultError(message)
            self.reporter.warning(message)

    def _verify(self, model: Path, **role: Any) -> Quality | None:
        self.reporter.notice(f"Verifying {model.name}.")
        result = verify(model, reporter=self.reporter, **self.source, **self.machine, **role)
        for step in result.steps:
            if step.status == "failed":
                raise FaultError(f"{model}: {step.name}: {step.detail}")
            if step.status == "skipped":
                self.reporter.warning(f"{model}: {step.name} was skipped. {step.detail}")
        return result.quality
