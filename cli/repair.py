"""glmtool repair"""

from ..audit.workers import start_workers
from ..options.audit import RuleOptions
from ..options.output import RewriteOptions
from .flags import AsJson, GgufName
from .reporting import change_lines, print_json, print_paths, tell
from .terminal import Terminal


def repair(
    terminal: Terminal,
    file: GgufName,
    destination: RewriteOptions,
    rules: RuleOptions,
    as_json: AsJson = False,
) -> bool:
    """Fix what metadata can fix, leaving the tensors as they are. Exits 1 if an error remains."""
    start_workers()
    from ..audit.repairing import repair_file

    result, dry_run = repair_file(file, destination, rules, terminal), destination.dry_run
    if as_json:
        print_json(result)
    else:
        done = "Would repair" if dry_run else "Repaired"
        lines = [f"{done} {finding.id}: {finding.evidence}" for finding in result.repaired]
        lines += [f"  {line}" for line in change_lines(result.changes)]
        lines += [] if lines or result.remaining else ["There is nothing to repair."]
        lines += [f"Not checked: {what}" for what in result.unchecked]
        tell(lines, terminal, as_result=dry_run)
        print_paths(result.written)
    for caveat in dict.fromkeys(filter(None, (found.caveat for found in result.repaired))):
        terminal.warning(caveat)
    for found in result.remaining:
        say = terminal.error if found.severity == "error" else terminal.warning
        say(f"Cannot repair {found.id}: {found.evidence} {found.fix}")
    return all(finding.severity != "error" for finding in result.remaining)
