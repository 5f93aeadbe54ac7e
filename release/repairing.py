"""The verb `repair`."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..report import Reporter
from ..storage.files import LocalFile
from ..storage.shards import open_gguf
from .checking import Checker
from .findings import Finding
from .rewriting import require_one_destination, rewrite
from .rules import SLOW_RULES
from .values import Change, changes_between


@dataclass(frozen=True)
class Repair:
    repaired: tuple[Finding, ...]
    remaining: tuple[Finding, ...]
    changes: tuple[Change, ...]
    written: tuple[Path, ...]
    unchecked: tuple[str, ...]


def repair(
    file: str | Path,
    output: str | Path | None = None,
    *,
    in_place: bool = False,
    source: str | Path | None = None,
    source_revision: str | None = None,
    ignore: Collection[str] = (),
    dry_run: bool = False,
    force: bool = False,
    reporter: Reporter | None = None,
) -> Repair:
    """Fix what `check` finds and metadata can fix, in `output` or in place.

    A crash at any moment leaves the old file or the new one.
    """
    reporter = reporter or Reporter()
    require_one_destination(output, in_place, dry_run)
    checker = Checker(
        source=source, source_revision=source_revision, ignore=ignore, reporter=reporter
    )
    files = open_gguf(LocalFile(Path(file).expanduser()))
    if files.header.shortfall:  # a new header would also spoil the download's resuming
        subject = checker.examine(files)
        return Repair((), tuple(map(_put_off, subject.findings)), (), (), tuple(subject.unchecked))
    subject, written = checker.find_repairs(files), ()
    repaired = tuple(finding for finding in subject.findings if finding.repairable)
    metadata = subject.header.metadata
    if dry_run or not (repaired or output is not None):
        checker.apply(SLOW_RULES, subject)
    else:
        slow = partial(checker.apply, SLOW_RULES, subject)
        written = rewrite(files, metadata, output, force=force, reporter=reporter, meanwhile=slow)
    remaining = tuple(finding for finding in subject.findings if not finding.repairable)
    changes = tuple(changes_between(files.header.metadata, metadata))
    return Repair(repaired, remaining, changes, written, tuple(dict.fromkeys(subject.unchecked)))


def _put_off(finding: Finding) -> Finding:
    later = replace(finding, repairable=False, fix="Repair it once the file is whole.")
    return later if finding.repairable else finding
