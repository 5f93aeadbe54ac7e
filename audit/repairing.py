"""The verb `repair`."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..library.resolve import fetch_to_rewrite
from ..model.model_file import open_as_stored
from ..options.audit import RuleOptions
from ..options.output import RewriteOptions
from ..report import Reporter
from .checking import Checker
from .findings import Finding
from .rewriting import rewrite
from .rules import SLOW_RULES
from .values import Change, changes_between


@dataclass(frozen=True)
class Repair:
    """The result of `repair`: what it fixed, what remains, and what it wrote."""

    repaired: tuple[Finding, ...]
    remaining: tuple[Finding, ...]
    changes: tuple[Change, ...]
    written: tuple[Path, ...]
    unchecked: tuple[str, ...]
    dry_run: bool = False


def repair_file(
    file: str | Path, destination: RewriteOptions, rules: RuleOptions, reporter: Reporter
) -> Repair:
    """Run `repair`: apply the changes that the rules propose, and write the result."""
    checker = Checker(rules, reporter)
    model = open_as_stored(fetch_to_rewrite(file, destination, reporter))
    # A new header would keep a download from resuming, and make displaced tensors look right.
    if model.header.truncation or any(shard.header.displacement for shard in model.shards):
        checked = checker.examine(model)
        postponed = tuple(map(_postponed, checked.findings))
        return Repair((), postponed, (), (), tuple(checked.unchecked), destination.dry_run)
    checked, written = checker.find_repairs(model), ()
    repaired = tuple(finding for finding in checked.findings if finding.repairable)
    metadata = checked.header.metadata
    if destination.dry_run or not (repaired or destination.output is not None):
        checker.apply(SLOW_RULES, checked)
    else:
        slow = partial(checker.apply, SLOW_RULES, checked)
        written = rewrite(model, metadata, destination, reporter, meanwhile=slow)
    remaining = tuple(finding for finding in checked.findings if not finding.repairable)
    changes = tuple(changes_between(model.header.metadata, metadata))
    unchecked = tuple(dict.fromkeys(checked.unchecked))
    return Repair(repaired, remaining, changes, written, unchecked, destination.dry_run)


def _postponed(finding: Finding) -> Finding:
    later = replace(finding, repairable=False, fix="Repair it once the file is whole.")
    return later if finding.repairable else finding
