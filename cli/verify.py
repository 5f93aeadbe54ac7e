"""glmtool verify"""

from typing import Annotated

from typer import Option

from ..native.hardware import Hardware
from ..release.workers import start_workers
from . import model_options, reporting
from .hardware_options import ReadHardware, with_hardware_flags
from .verb import Debug, running


@with_hardware_flags
def verify(
    file: reporting.LocalGguf,
    source: reporting.Source = None,
    source_revision: reporting.SourceRevision = None,
    baseline: Annotated[
        str | None, Option(metavar="FILE", help="A GGUF to measure against, or its saved logits.")
    ] = None,
    save_logits: Annotated[
        str | None,
        Option(metavar="FILE", help="Keep the baseline's logits, or with none the file's own."),
    ] = None,
    text: model_options.MeasuredText = None,
    context: model_options.ChunkSize = None,
    chunks: model_options.Chunks = None,
    max_kl: model_options.MaxKl = None,
    logits: Annotated[
        bool, Option("--logits", help="Compare with transformers. Needs the verify extra.")
    ] = False,
    force: reporting.Force = False,
    threads: model_options.Threads = None,
    gpu_layers: model_options.GpuLayers = None,
    hardware: ReadHardware = Hardware,
    as_json: reporting.Json = False,
    debug: Debug = False,
) -> None:
    """Run a GGUF, and hold it to its checkpoint or to a baseline. Exits 1 if a step fails."""
    with running(debug) as terminal:
        start_workers()
        from ..release import verify

        result = verify(
            file,
            source=source,
            source_revision=source_revision,
            baseline=baseline,
            save_logits=save_logits,
            text=text,
            context=context,
            chunks=chunks,
            max_kl=max_kl,
            logits=logits,
            force=force,
            threads=threads,
            gpu_layers=gpu_layers,
            hardware=hardware(),
            reporter=terminal,
        )
        if as_json:
            reporting.print_json(result, passed=result.passed)
        else:
            rows = [(step.status, step.name, step.detail) for step in result.steps]
            reporting.print_lines(reporting.table(rows))
    reporting.exit_unless(result.passed)
