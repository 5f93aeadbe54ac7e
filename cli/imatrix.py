"""glmtool imatrix"""

from typing import TYPE_CHECKING

from ..audit.workers import start_workers
from ..options.measure import ImatrixOptions
from ..options.running import DeviceOptions
from ..report import some_of
from .flags import AsJson
from .models import NamedModel
from .reporting import print_json, print_paths
from .terminal import Terminal

if TYPE_CHECKING:
    from ..measure.calibrating import Calibration


def imatrix(
    terminal: Terminal,
    named: NamedModel,
    options: ImatrixOptions,
    devices: DeviceOptions,
    as_json: AsJson = False,
) -> None:
    """Compute an importance matrix for quantising, or merge several."""
    start_workers(template=False)
    from ..library.runnable import runnable_path
    from ..measure.calibrating import compute_imatrix

    is_named = named.model or named.model_option
    path = runnable_path(named.name("imatrix"), named.revision, terminal) if is_named else None
    result = compute_imatrix(path, options, devices, terminal)
    if as_json:
        print_json(result)
    else:
        _say_coverage(result, terminal)
        print_paths([result.path])


def _say_coverage(result: "Calibration", terminal: Terminal) -> None:
    summary = f"The matrix has {result.tensors:,} tensors, from {result.chunks:,} chunks."
    if result.perplexity is not None:
        summary += f" The perplexity is {result.perplexity:.3f} ± {result.perplexity_error:.3f}."
    terminal.notice(summary)
    terminal.notice(result.coverage.describe())
    # A layer's three tensors of experts fire together.
    layers = {name.partition(".ffn_")[0]: ids for name, ids in result.unused_experts.items()}
    if layers:
        told = [f"{layer} ({some_of(list(map(str, ids)), 4)})" for layer, ids in layers.items()]
        terminal.warning(
            f"{sum(map(len, layers.values())):,} experts never fired: in {some_of(told)}. "
            "More text, or more kinds of text, would reach them."
        )
    if result.tensors_without_data:
        terminal.notice(f"There is no data for {some_of(result.tensors_without_data)}.")
