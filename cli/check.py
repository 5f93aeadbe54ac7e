"""glmtool check"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..release.workers import start_workers
from . import reporting
from .reporting import finding_lines, print_lines
from .verb import Debug, Revision, running

if TYPE_CHECKING:
    from ..release import Report


def check(
    files: Annotated[
        list[str],
        Argument(metavar="FILE...", help=f"{reporting.ANY_GGUF} Or the folder of a release."),
    ],
    source: reporting.Source = None,
    source_revision: reporting.SourceRevision = None,
    deep: Annotated[bool, Option("--deep", help="Also read every weight.")] = False,
    strict: Annotated[bool, Option("--strict", help="Fail on a warning too.")] = False,
    ignore: reporting.Ignore = None,
    revision: Revision = None,
    as_json: reporting.Json = False,
    debug: Debug = False,
) -> None:
    """Look for faults in GGUFs. Exits 1 if there is an error."""
    with running(debug) as terminal:
        start_workers()
        from ..release.checking import Checker

        checker = Checker(
            source=source,
            source_revision=source_revision,
            deep=deep,
            ignore=ignore or (),
            reporter=terminal,
        )
        reports = []
        for report in checker.reports(files, revision):
            reports.append(report)
            if not as_json:
                print_lines(_lines(report))
        passed = all(report.passes(strict) for report in reports)
        if as_json:
            reporting.print_json({"passed": passed, "reports": reports})
    reporting.exit_unless(passed)


def _lines(report: "Report") -> list[str]:
    severities = [finding.severity for finding in report.findings]
    counts = {name: severities.count(name) for name in ("error", "warning")}
    verdict = " and ".join(f"{n} {name}{'s' * (n > 1)}" for name, n in counts.items() if n)
    details = [line for finding in report.findings for line in finding_lines(finding)]
    details += [f"Not checked: {what}" for what in report.unchecked]
    return [f"{report.file}: {verdict or 'no findings'}", *(f"  {line}" for line in details)]
