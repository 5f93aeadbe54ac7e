"""glmtool fit"""

from typing import TYPE_CHECKING, Annotated

from ..options.declare import Flag
from ..options.library import PlannedContext
from ..report import human_size
from .flags import AsJson
from .reporting import print_json, print_lines, table
from .terminal import Terminal

if TYPE_CHECKING:
    from ..library.fitting import FitDevice, FitReport, FitRow

_Name = Annotated[
    str | None,
    Flag("NAME[:TYPE]", "A repository, a short name, a GGUF or a checkpoint. Default: each GLM."),
]
_COLUMNS = ("SIZE", "BITS", "GPU", "MEMORY", "DISK", "MAX CONTEXT", "TOKENS/S")


def fit(
    terminal: Terminal, name: _Name = None, context: PlannedContext = None, as_json: AsJson = False
) -> None:
    """Say which GLMs run on this machine, or which types of one, and how fast.

    Each row has where the weights would be, the largest context and the speed of decoding.
    Only headers are read. With no NAME, no network is needed.
    """
    from ..library import public

    report = public.fit(name, context=context, reporter=terminal)
    if as_json:
        print_json(report)
        return
    rows = [_cells(row, marks_choice=name is not None) for row in report.models]
    heading = "TYPE" if report.models[0].type else "MODEL"
    lines = table([[heading, *_COLUMNS, ""], *rows], right=range(1, len(_COLUMNS) + 1))
    print_lines([*_machine(report), "", *lines])
    for row in report.models:
        if row.error:
            terminal.warning(row.error)
    if any(row.is_estimate for row in report.models):
        terminal.notice("~ marks an estimate: a speed on a GPU may be well off.")
    if name is None:
        terminal.notice("These are usual sizes. `glmtool fit MODEL` shows a model's real files.")


def _machine(report: "FitReport") -> list[str]:
    def line(place: str, device: "FitDevice") -> str:
        rate = f", read at {human_size(device.bandwidth)}/s" if device.bandwidth else ""
        return f"{place}: {human_size(device.free_memory)} free{rate}"

    lines = [*(line(gpu.name, gpu) for gpu in report.gpus), line("Memory", report.memory)]
    disk = report.disk_bandwidth
    return [*lines, f"Disk: read at {human_size(disk)}/s"] if disk else lines


def _cells(row: "FitRow", *, marks_choice: bool) -> list[str]:
    places = (row.on_gpu, row.in_memory, row.on_disk)
    speed = row.tokens_per_second
    if not row.fits:
        note = "cannot load" if row.error else "does not fit"
    elif marks_choice:
        note = "← pull takes this" * row.is_chosen
    else:
        note = "" if row.is_chosen else "too slow"
    return [
        row.type or row.name,
        human_size(row.size),
        f"{row.bits_per_weight:.1f}" if row.bits_per_weight else "-",
        *(human_size(size) if size else "-" for size in places),
        f"{row.largest_context:,}" if row.largest_context else "-",
        "~" * row.is_estimate + format(speed, ".0f" if speed >= 10 else ".2g") if speed else "-",
        note,
    ]
