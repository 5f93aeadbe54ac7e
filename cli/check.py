"""glmtool check"""

from typing import TYPE_CHECKING, Annotated

from ..audit.workers import start_workers
from ..options.audit import CheckOptions
from ..options.declare import Flag
from ..report import counted
from .flags import ANY_GGUF, AsJson
from .reporting import print_json, print_lines
from .terminal import Terminal

if TYPE_CHECKING:
    from ..audit.checking import Report


def check(
    terminal: Terminal,
    files: Annotated[
        list[str], Flag("FILE...", f"{ANY_GGUF} Or the folder of a release.", repeats=True)
    ],
    options: CheckOptions,
    strict: Annotated[bool, Flag("--strict", "Fail on a warning too.")] = False,
    as_json: AsJson = False,
) -> bool:
    """Look for faults in GGUFs. Exits 1 if there is an error."""
    start_workers()
    from ..audit.checking import Checker

    reports = []
    for report in Checker(options, terminal, options.deep).reports(files, options.revision):
        reports.append(report)
        if not as_json:
            print_lines(_lines(report))
    passed = all(report.passes(strict) for report in reports)
    if as_json:
        print_json({"passed": passed, "reports": reports})
    return passed


def _lines(report: "Report") -> list[str]:
    severities = [finding.severity for finding in report.findings]
    counts = {name: severities.count(name) for name in ("error", "warning")}
    verdict = " and ".join(counted(n, name) for name, n in counts.items() if n)
    details = []
    for found in report.findings:
        details += [f"{found.severity} {found.id}: {found.evidence}", f"  Fix: {found.fix}"]
    details += [f"Not checked: {what}" for what in report.unchecked]
    return [f"{report.file}: {verdict or 'no findings'}", *(f"  {line}" for line in details)]
