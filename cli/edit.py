"""glmtool edit"""

from ..audit.workers import start_workers
from ..options.audit import EditOptions
from ..options.output import RewriteOptions
from .flags import AsJson, GgufName
from .reporting import change_line, print_json, print_paths, tell
from .terminal import Terminal


def edit(
    terminal: Terminal,
    file: GgufName,
    edits: EditOptions,
    destination: RewriteOptions,
    as_json: AsJson = False,
) -> None:
    """Set or remove keys, replace the template, or add a stop token."""
    start_workers()
    from ..audit.editing import edit_file

    result = edit_file(file, destination, edits, terminal)
    if as_json:
        print_json(result)
    else:
        lines = list(map(change_line, result.changes)) or ["No changes needed."]
        tell(lines, terminal, as_result=destination.dry_run)
        print_paths(result.written)
