"""The verb `check`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gguf import Keys

from ..convert.read.checkpoint.checkpoint import open_checkpoint
from ..library.resolve import find_gguf
from ..model.model_file import ModelFile, open_as_stored, open_model
from ..options.audit import CheckOptions, RuleOptions
from ..report import DamagedError, NotFoundError, OptionError, Reporter, excerpt, some_of
from ..storage.disk.input import LocalFile
from ..storage.files import File
from ..storage.gguf.names import SHARD_SUFFIX
from ..storage.gguf.reader import NotGgufError
from .findings import CheckedModel, Finding, Rule
from .reference import Reference, read_reference
from .rules import FILE_RULES, MODEL_RULES, SLOW_RULES
from .rules.folder import KINDS as FOLDER_KINDS
from .rules.structure import HEADER_DAMAGED, NOT_GGUF

KINDS = (
    NOT_GGUF,
    HEADER_DAMAGED,
    *(rule.kind for rule in (*FILE_RULES, *MODEL_RULES, *SLOW_RULES)),
    *FOLDER_KINDS,
)


@dataclass(frozen=True)
class Report:
    """What `check` found in one model or release folder, and what it did not check."""

    file: str
    findings: tuple[Finding, ...]
    unchecked: tuple[str, ...] = ()

    def passes(self, strict: bool = False) -> bool:
        """True if it has no error, or with `strict` no warning either."""
        return not any(strict or finding.severity == "error" for finding in self.findings)

    def json_fields(self) -> dict[str, object]:
        return Reports([self]).json_fields()


class Reports(tuple[Report, ...]):
    """What `check_folder` found: the folder's report, and then each model's."""

    def passes(self, strict: bool = False) -> bool:
        """True if every report passes."""
        return all(report.passes(strict) for report in self)

    def json_fields(self) -> dict[str, object]:
        return {"passed": self.passes(), "reports": self}


@dataclass(frozen=True)
class Checker:
    """Runs the rules over GGUFs."""

    options: RuleOptions
    reporter: Reporter
    deep: bool = False
    reference: Reference | None = None
    """What to compare with, if that is known already. Otherwise the options name it."""

    def __post_init__(self) -> None:
        if unknown := set(self.options.ignore) - {kind.id for kind in KINDS}:
            raise OptionError(
                f"No finding is called {excerpt(min(unknown))}.", "docs/findings.md lists them."
            )

    def reports(self, names: Sequence[str], revision: str | None) -> Iterator[Report]:
        """One report for each model, even if several of its shards are named."""
        seen, named = set(), [find_gguf(name, revision, self.reporter) for name in names]
        if absent := [str(file) for file in named if not file.exists()]:
            raise NotFoundError(f"There is no file {some_of(absent)}.")
        for given in named:
            files = [given]
            if isinstance(given, LocalFile) and (folder := given.path).is_dir():
                from .manifest import compare_with_manifest  # pydantic is slow to import

                findings = compare_with_manifest(folder, self.reporter)
                yield Report(
                    str(folder), tuple(f for f in findings if f.id not in self.options.ignore)
                )
                files = [LocalFile(path) for path in sorted(folder.glob("[!.]*.gguf"))]
            for file in files:
                first = file.sibling(SHARD_SUFFIX.sub(r"-00001-of-\1", file.name))
                if first not in seen:
                    seen.add(first)
                    yield self.report(file)

    def report(self, file: File) -> Report:
        """Run every rule on one GGUF. A file that cannot be opened gives one finding."""
        if self.deep and not isinstance(file, LocalFile):
            raise OptionError(f"--deep reads every weight, so download {file} first.")
        try:
            model = open_as_stored(file)
        except (NotGgufError, DamagedError) as error:
            kind = NOT_GGUF if isinstance(error, NotGgufError) else HEADER_DAMAGED
            finding = Finding(kind.id, kind.severity, error.cause, error.remedy or kind.remedy)
            return Report(str(file), (finding,), ("anything else.",))
        checked = self.examine(model)
        unchecked = tuple(dict.fromkeys(checked.unchecked))
        return Report(str(model), tuple(checked.findings), unchecked)

    def examine(self, model: ModelFile) -> CheckedModel:
        """Run the quick rules and then the slow ones."""
        return self.apply(SLOW_RULES, self.find_repairs(model))

    def find_repairs(self, model: ModelFile) -> CheckedModel:
        """Run the quick rules. The result has their findings, and the metadata as repaired."""
        checked = CheckedModel(model, deep=self.deep, reporter=self.reporter)
        if (projector := self.options.mmproj) and checked.is_model:
            checked.projector = open_model(find_gguf(projector, None, self.reporter))
        if checked.is_projector:
            checked.unchecked.append("what it computes, and its fit to a model that is elsewhere.")
        elif not checked.is_model:
            checked.unchecked.append("anything but its structure, since it holds no model's keys.")
        elif self.reference:
            checked.reference = self.reference
        elif (origin := self.options.origin) is None:
            checked.unchecked.append("agreement with its checkpoint. --source compares them.")
        else:
            checkpoint = open_checkpoint(origin, self.reporter)
            pre_tokenizer = checked.header.get(Keys.Tokenizer.PRE, str) or "default"
            checked.reference = read_reference(checkpoint, checked.rows, pre_tokenizer)
        return self.apply([*FILE_RULES, *(MODEL_RULES if checked.is_model else ())], checked)

    def apply(self, rules: Sequence[Rule], checked: CheckedModel) -> CheckedModel:
        """Run these rules in order, and record their faults in `checked`."""
        for rule in rules:
            if rule.kind.id in self.options.ignore:
                checked.unchecked.append(f"{rule.kind.id}, which was to be ignored.")
            for fault in list(rule.find_faults(checked)):
                checked.record(rule.kind, fault, is_ignored=rule.kind.id in self.options.ignore)
        return checked


def check_file(file: str | Path, options: CheckOptions, reporter: Reporter) -> Report:
    """Run `check` on one GGUF."""
    checker = Checker(options, reporter, deep=options.deep)
    return checker.report(find_gguf(file, options.revision, reporter))


def check_folder(
    folder: str | Path, *, deep: bool = False, reporter: Reporter | None = None
) -> Reports:
    """Compare a release with its manifest. The folder's report comes first, then each model's."""
    checker = Checker(RuleOptions(), reporter or Reporter(), deep)
    return Reports(checker.reports([str(folder)], None))
