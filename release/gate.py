"""Check and verify each model of a release, and stop at the first fault."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from gguf import Keys

from ..audit.checking import Checker
from ..audit.findings import CheckedModel, Finding
from ..audit.reference import Reference, read_reference
from ..audit.rules import CHAT_RULES
from ..audit.verification.verifying import SOURCE_STEPS, verify_against
from ..convert.read.overrides import TUNABLE
from ..model.model_file import EMBEDDING, ModelFile
from ..options.audit import RuleOptions, VerifyOptions
from ..options.measure import TextOptions
from ..options.running import DeviceOptions
from ..report import GlmtoolError, Reporter
from ..storage.disk.input import LocalFile
from ..storage.disk.lock import claimed
from .folder import ReleasedModel
from .ladder import Ladder
from .origin import OpenedSource

_LOGITS = ".baseline.logits"


class FaultError(GlmtoolError):
    """A file of the release failed a check."""

    code = "fault"


@dataclass(frozen=True)
class Gate:
    """What every model of a release must pass."""

    origin: OpenedSource
    passage: TextOptions
    devices: DeviceOptions
    reporter: Reporter

    def try_chat_settings(self, vocabulary: ModelFile) -> None:
        """Find now, in a file with no weights, the faults of the template and the stop tokens."""
        checked = CheckedModel(vocabulary, deep=False, reporter=self.reporter)
        Checker(RuleOptions(), self.reporter).apply(CHAT_RULES, checked)
        self._judge(self.origin.name, (f for f in checked.findings if f.severity == "error"))

    def admit(self, ladder: Ladder) -> list[ReleasedModel]:
        """Check and verify a ladder's models, and return them with their quality.

        All are checked before any is run, which is slower.
        """
        projector = ladder.projector and ladder.projector.path
        checker = Checker(RuleOptions(mmproj=projector), self.reporter, True, self._reference)
        for path in filter(None, [*(model.path for model in ladder.models), projector]):
            self.reporter.notice(f"Checking {path.name}.")
            self._judge(path, checker.report(LocalFile(path)).findings)
        baseline, *others = ladder.models
        # Under a partial file's name they are in no one's way, and are removed after a kill.
        with claimed(baseline.path.with_name(_LOGITS)) as (logits, _):
            saving = VerifyOptions(save_logits=logits, force=True)
            comparing = VerifyOptions(baseline=logits)
            try:
                self._verify(baseline, saving, self.passage)
                measured = [self._verify(each, comparing, TextOptions()) for each in others]
                return [baseline, *measured]
            finally:
                logits.unlink(missing_ok=True)

    @cached_property
    def _reference(self) -> Reference | None:
        """The checkpoint, as the publisher's options have corrected it."""
        if (checkpoint := self.origin.checkpoint) is None:
            return None
        metadata, rows = self.origin.content.metadata, self.origin.content.tensors[EMBEDDING].rows
        found = read_reference(checkpoint, rows, str(metadata.get(Keys.Tokenizer.PRE, "default")))
        return replace(
            found,
            templates={
                k: v for k, v in metadata.items() if k.startswith(Keys.Tokenizer.CHAT_TEMPLATE)
            },
            mathematics={
                key: metadata[key] if key.endswith(TUNABLE) and key in metadata else value
                for key, value in found.mathematics.items()
            },
        )

    def _judge(self, subject: object, findings: Iterable[Finding]) -> None:
        for finding in findings:
            message = f"{subject}: {finding.id}: {finding.evidence}"
            if finding.severity == "error":
                raise FaultError(message)
            self.reporter.warning(message)

    def _verify(
        self, model: ReleasedModel, options: VerifyOptions, passage: TextOptions
    ) -> ReleasedModel:
        checkpoint, path = self.origin.checkpoint, model.path
        self.reporter.notice(f"Verifying {path.name}.")
        result = verify_against(checkpoint, path, options, passage, self.devices, self.reporter)
        for step in result.steps:
            if step.status == "failed":
                raise FaultError(f"{path}: {step.name}: {step.detail}")
            if step.status == "skipped" and (checkpoint or step.name not in SOURCE_STEPS):
                self.reporter.warning(f"{path}: {step.name} was skipped. {step.detail}")
        return replace(model, quality=result.quality)
