"""glmtool release"""

from typing import TYPE_CHECKING

from ..options.release import ReleaseOptions
from ..options.running import DeviceOptions
from ..report import human_size
from .flags import AsJson
from .reporting import print_json, print_lines, print_paths, table
from .terminal import Terminal

if TYPE_CHECKING:
    from ..release import FileSummary, Release


def release(
    terminal: Terminal, options: ReleaseOptions, devices: DeviceOptions, as_json: AsJson = False
) -> bool:
    """Make a folder of checked GGUFs with a model card, ready to upload.

    A type that is ruined, or over its limit, is left out, and the exit status is 1. Any other
    fault ends the run, also with 1. Without --text, quality is measured on a built-in text.
    """
    from ..release.gate import FaultError
    from ..release.releasing import LeftOutError, make_release

    try:
        result = make_release(options, devices, terminal)
    except FaultError as fault:
        if isinstance(fault, LeftOutError):
            _show_figures(fault.release, terminal, as_json)
        terminal.error(str(fault))
        return False
    _show_figures(result, terminal, as_json)
    if as_json:
        return True
    if options.dry_run:
        print_paths(result.files)
    elif result.url:
        print_lines([result.url])
    else:
        terminal.notice(
            f"The release in {options.folder} is ready. Run the same command with --upload, or for "
            "a new repository run:"
        )
        print_lines([result.upload_command])
    return True


def _show_figures(result: "Release", terminal: Terminal, as_json: bool) -> None:
    """The table goes to stderr, since scripts take the command or the paths from stdout."""
    if as_json:
        print_json(result)
        return
    rows = [_cells(model) for model in sorted(result.models, key=lambda model: -model.size)]
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    figures = [n for n, title in enumerate(titles) if title not in ("File", "Result")]
    for line in table([titles, *([row[title] for title in titles] for row in rows)], figures):
        terminal.notice(line)


def _cells(model: "FileSummary") -> dict[str, str]:
    quality, did, speed = model.quality, model.behaviour, model.relative_speed
    return {
        "File": model.name,
        "Size": human_size(model.size),
        "KL divergence": (
            f"{quality.kl_divergence:.4f} ± {quality.kl_divergence_error:.4f}" if quality else ""
        ),
        "Top-1": f"{quality.top_1_agreement:.1%}" if quality else "",
        "Speed": f"{speed:.2f}" if speed else "",
        "Calls": f"{did.tools.valid}/{did.tools.wanted}" if did and did.tools else "",
        "Loops": f"{did.loops}/{did.replies}" if did else "",
        "Result": _result(model),
    }


def _result(model: "FileSummary") -> str:
    """Its standing, and each step that ran and did not pass."""
    if model.standing == "planned":
        return ""
    doubts = (step for step in model.steps if step.verdict not in ("passed", "skipped"))
    return ", ".join([model.standing, *(f"{step.name} step {step.verdict}" for step in doubts)])
