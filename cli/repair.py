"""glmtool repair"""

from ..release.workers import start_workers
from . import reporting
from .reporting import change_line, one_line
from .verb import Debug, running


def repair(
    file: reporting.LocalGguf,
    output: reporting.NewFile = None,
    in_place: reporting.InPlace = False,
    source: reporting.Source = None,
    source_revision: reporting.SourceRevision = None,
    ignore: reporting.Ignore = None,
    dry_run: reporting.ShowOnly = False,
    force: reporting.Force = False,
    as_json: reporting.Json = False,
    debug: Debug = False,
) -> None:
    """Fix what metadata can fix, leaving the tensors as they are. Exits 1 if an error remains."""
    with running(debug) as terminal:
        start_workers()
        from ..release import repair

        result = repair(
            file,
            output,
            in_place=in_place,
            source=source,
            source_revision=source_revision,
            ignore=ignore or (),
            dry_run=dry_run,
            force=force,
            reporter=terminal,
        )
        if as_json:
            reporting.print_json(result, dry_run=dry_run)
        else:
            done = "Would repair" if dry_run else "Repaired"
            lines = [f"{done} {finding.id}: {finding.evidence}" for finding in result.repaired]
            lines += [f"  {change_line(change)}" for change in result.changes]
            lines += [] if lines or result.remaining else ["There is nothing to repair."]
            lines += [f"Not checked: {what}" for what in result.unchecked]
            reporting.tell(lines, terminal, as_result=dry_run)
            reporting.print_paths(result.written)
        for caveat in dict.fromkeys(filter(None, (found.caveat for found in result.repaired))):
            terminal.warning(one_line(caveat))
        for found in result.remaining:
            say = terminal.error if found.severity == "error" else terminal.warning
            say(one_line(f"Cannot repair {found.id}: {found.evidence} {found.fix}"))
    reporting.exit_unless(all(finding.severity != "error" for finding in result.remaining))
