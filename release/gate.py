"""Check and verify each model of a release, and find those that are ruined."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, repeat
from pathlib import Path

from gguf import Keys

from ..audit.checking import Checker
from ..audit.findings import CheckedModel, Finding
from ..audit.reference import Reference, read_reference
from ..audit.rules import CHAT_RULES
from ..audit.verification import stopping
from ..audit.verification.baseline import Baseline, BaselineModel
from ..audit.verification.cases import OPEN_CASES, TOOL_CASES
from ..audit.verification.results import Verification
from ..audit.verification.text import MOST_CHUNKS, read_text
from ..audit.verification.verifier import SOURCE_STEPS, Verifier
from ..convert.mixes import read_outputs
from ..convert.read.overrides import TUNABLE
from ..measure.corpus import Chunks, corpus_chunks
from ..measure.overlap import overlaps, was_calibrated_on
from ..model.model_file import EMBEDDING, ModelFile, open_model, open_whole_model
from ..options.audit import RuleOptions
from ..options.measure import TextOptions
from ..options.release import ReleaseOptions
from ..options.running import DeviceOptions
from ..report import GlmtoolError, Quiet, Reporter
from ..storage.disk.input import LocalFile
from ..storage.disk.lock import claimed
from ..storage.gguf.header import MAGIC
from ..storage.gguf.reader import read_header
from .folder import ReleasedModel
from .ladder import Ladder
from .origin import OpenedSource
from .records import Records, stem_of


class FaultError(GlmtoolError):
    """A file of the release failed a check."""

    code = "fault"


@dataclass(frozen=True)
class GateResult:
    """A release's models with their verification, the baseline first, and other people's files."""

    models: list[ReleasedModel]
    rivals: list[Verification]


def tokens_to_run(passage: TextOptions) -> int:
    """Return about how many tokens each model is run on at most, with the built-in text."""
    replies = sum(case.max_tokens for case in (*OPEN_CASES, *TOOL_CASES))
    return (passage.chunks or MOST_CHUNKS) * passage.chunk_size + replies


@dataclass(frozen=True)
class Gate:
    """What every model of a release must pass."""

    origin: OpenedSource
    options: ReleaseOptions
    devices: DeviceOptions
    reporter: Reporter

    def try_chat_settings(self, vocabulary: ModelFile) -> None:
        """Find now, in a file with no weights, the faults of the template and the stop tokens."""
        checked = CheckedModel(vocabulary, deep=False, reporter=self.reporter)
        Checker(RuleOptions(), self.reporter).apply(CHAT_RULES, checked)
        self._judge(self.origin.name, (f for f in checked.findings if f.severity == "error"))

    def try_text(self, vocabulary: ModelFile, rivals: Sequence[ModelFile] = ()) -> None:
        """Refuse now a text that is too short or is calibrated on, and a rival of another model."""
        source = self._baseline_model(vocabulary, Quiet())
        if self._calibrates_on(source.text.distinctive, vocabulary):
            raise source.text.seen_error("The release")
        for model in rivals:
            source.unmeasured(self.origin.name).require_comparable(model)

    def admit(self, ladder: Ladder, records: Records, rivals: Iterable[Path] = ()) -> GateResult:
        """Check and verify a ladder's models, and then measure each rival on the same text.

        All are checked before any is run, which is slower. A fault of `check`'s or of the baseline
        raises FaultError. Any other model that fails is returned with its evidence.
        """
        projector = ladder.projector and ladder.projector.path
        checker = Checker(RuleOptions(mmproj=projector), self.reporter, True, self._reference)
        for path in filter(None, [*(model.path for model in ladder.models), projector]):
            self.reporter.notice(f"Checking {path.name}.")
            self._judge(path, checker.report(LocalFile(path)).findings)
        first, *others = ladder.models
        own, *files = (open_whole_model(model.path) for model in ladder.models)
        behaviour, passage = self.options.steps.behaviour, self.options.evaluation
        verifier = Verifier(self.origin.checkpoint, self.devices, self.reporter, behaviour)
        source = self._baseline_model(own, self.reporter)
        with ExitStack() as stack:
            names = (first.path.with_name(f".baseline-{n}.logits") for n in count(1))
            baseline = source.on_demand(passage, lambda: _scratch(next(names), stack))
            for file in files:
                baseline.require_comparable(file)
            found = verifier.examine(own)
            first = self._with_result(first, verifier.judge(found), records)
            if evidence := first.verification and first.verification.evidence:
                raise FaultError(f"{first.path}: {evidence}")
            baseline.replies = source.exact(found.replies)
            limits = [records[stem_of(model)].allowance.max_kl for model in others]
            results = verifier.against(baseline, files, limits)
            models = [first, *map(self._with_result, others, results, repeat(records))]
            verifier = replace(verifier, checkpoint=None)
            return GateResult(models, [_rival(verifier, baseline, path) for path in rivals])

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

    def _calibrates_on(self, chunks: Chunks, vocabulary: ModelFile) -> bool:
        corpus, imatrix = (
            self.options.search.corpus,
            read_outputs(self.options.types.or_the_usual()).imatrix,
        )
        if corpus and overlaps(chunks, corpus_chunks(vocabulary, corpus)):
            return True
        if imatrix is None or (file := LocalFile(imatrix)).read(0, len(MAGIC)) != MAGIC:
            return False  # the legacy format records no text
        return was_calibrated_on(read_header(file), chunks)

    def _baseline_model(self, model: ModelFile, reporter: Reporter) -> BaselineModel:
        text = read_text(model, self.options.evaluation, reporter)
        return BaselineModel(model, text, self.devices, reporter)

    def _with_result(
        self, model: ReleasedModel, result: Verification, records: Records
    ) -> ReleasedModel:
        record = records[stem_of(model)]
        known = {step.name: step for step in record.flaws}
        steps = (known.get(s.name, s) if s.verdict == "skipped" else s for s in result.steps)
        result = replace(result, steps=tuple(steps)).overruling(record.allowance.overruled)
        expected = (stopping.NAME, *(SOURCE_STEPS if self.origin.checkpoint else ()))
        for step in result.steps:
            if step.verdict == "overruled" or (step.verdict == "skipped" and step.name in expected):
                self.reporter.warning(
                    f"{model.path}: {step.name} was {step.verdict}. {step.detail}"
                )
        return replace(model, quality=result.quality, verification=result)


def _rival(verifier: Verifier, baseline: Baseline, path: Path) -> Verification:
    baseline.require_comparable(model := open_model(LocalFile(path)))
    return verifier.judge(verifier.examine(model, baseline), baseline=baseline)


def _scratch(name: Path, stack: ExitStack) -> Path:
    """Under a partial file's name, logits are in no one's way, and are removed after a kill."""
    path, _ = stack.enter_context(claimed(name))
    stack.callback(path.unlink, missing_ok=True)
    return path
