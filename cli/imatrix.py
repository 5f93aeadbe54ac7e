"""glmtool imatrix"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..native.hardware import Hardware
from ..release.workers import start_workers
from ..report import some_of
from . import model_options, reporting
from .hardware_options import ReadHardware, with_hardware_flags
from .terminal import Terminal
from .verb import Debug, Revision, running

if TYPE_CHECKING:
    from ..release import Calibration


@with_hardware_flags
def imatrix(
    model: model_options.ModelName = None,
    model_option: model_options.ModelOption = None,
    output: Annotated[
        Path, Option("-o", "--outfile", "--output", metavar="FILE", help="The matrix to write.")
    ] = Path("imatrix.gguf"),
    text: Annotated[
        Path | None, Option("-f", "--text", metavar="FILE", help="A text to calibrate on.")
    ] = None,
    messages: Annotated[
        Path | None, Option(metavar="FILE", help="Conversations to calibrate on, as JSON Lines.")
    ] = None,
    merge: Annotated[
        list[Path] | None,
        Option("--merge", "--in-file", metavar="FILE", help="Add this matrix. May be repeated."),
    ] = None,
    context: model_options.ChunkSize = None,
    chunks: model_options.Chunks = None,
    process_output: Annotated[
        bool, Option("--process-output", help="Also collect for output.weight.")
    ] = False,
    parse_special: Annotated[
        bool, Option("--parse-special", help="Let the text spell role and markup tokens.")
    ] = False,
    revision: Revision = None,
    force: reporting.Force = False,
    threads: model_options.Threads = None,
    gpu_layers: model_options.GpuLayers = None,
    hardware: ReadHardware = Hardware,
    as_json: reporting.Json = False,
    debug: Debug = False,
) -> None:
    """Compute an importance matrix for quantising, or merge several."""
    with running(debug) as terminal:
        start_workers(template=False)
        from ..release import imatrix

        placement, path = hardware(), None
        if model or model_option:
            name = model_options.one_model("imatrix", model, model_option)
            path = model_options.gguf_path(name, revision, terminal)
        result = imatrix(
            path,
            output,
            text=text,
            messages=messages,
            merge=merge or (),
            context=context,
            chunks=chunks,
            process_output=process_output,
            parse_special=parse_special,
            force=force,
            threads=threads,
            gpu_layers=gpu_layers,
            hardware=placement,
            reporter=terminal,
        )
        if as_json:
            reporting.print_json(result)
        else:
            _say_coverage(result, terminal)
            reporting.print_paths([result.path])


def _say_coverage(result: "Calibration", terminal: Terminal) -> None:
    summary = f"The matrix has {result.tensors:,} tensors, from {result.chunks:,} chunks."
    if result.perplexity is not None:
        summary += f" The perplexity is {result.perplexity:.3f} ± {result.perplexity_error:.3f}."
    terminal.notice(summary)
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
