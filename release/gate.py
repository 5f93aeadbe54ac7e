"""Check and verify each model of a release, and stop at the first fault."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..audit.checking import check_file
from ..audit.verification.verifying import verify_file
from ..measure.logits import Quality
from ..options.audit import CheckOptions, ReferenceOptions, VerifyOptions
from ..options.measure import TextOptions
from ..options.running import DeviceOptions
from ..report import GlmtoolError, Reporter

_LOGITS = ".baseline.logits"


class FaultError(GlmtoolError):
    """A file of the release failed a check."""

    code = "fault"


@dataclass(frozen=True)
class Gate:
    """What every model of a release must pass."""

    reference: ReferenceOptions
    passage: TextOptions
    max_kl: float | None
    devices: DeviceOptions
    reporter: Reporter

    def admit(self, models: Sequence[Path]) -> list[Quality | None]:
        """The first model is the baseline. All are checked before any is run, which is slower."""
        for model in models:
            self._check(model)
        baseline, *others = models
        logits, reference = baseline.with_name(_LOGITS), vars(self.reference)
        saving = VerifyOptions(save_logits=logits, force=True, **reference)
        comparing = VerifyOptions(baseline=logits, max_kl=self.max_kl, **reference)
        try:
            self._verify(baseline, saving, self.passage)
            return [None, *(self._verify(model, comparing, TextOptions()) for model in others)]
        finally:
            logits.unlink(missing_ok=True)

    def _check(self, model: Path) -> None:
        self.reporter.notice(f"Checking {model.name}.")
        options = CheckOptions(deep=True, **vars(self.reference))
        for finding in check_file(model, options, self.reporter).findings:
            message = f"{model}: {finding.id}: {finding.evidence}"
            if finding.severity == "error":
                raise FaultError(message)
            self.reporter.warning(message)

    def _verify(self, model: Path, options: VerifyOptions, passage: TextOptions) -> Quality | None:
        self.reporter.notice(f"Verifying {model.name}.")
        result = verify_file(model, options, passage, self.devices, self.reporter)
        for step in result.steps:
            if step.status == "failed":
                raise FaultError(f"{model}: {step.name}: {step.detail}")
            if step.status == "skipped":
                self.reporter.warning(f"{model}: {step.name} was skipped. {step.detail}")
        return result.quality
