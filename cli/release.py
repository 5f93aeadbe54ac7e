"""glmtool release"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..native.hardware import Hardware
from . import model_options, reporting, writing
from .hardware_options import ReadHardware, with_hardware_flags
from .verb import Debug, Revision, running


@with_hardware_flags
def release(
    source: Annotated[str, Argument(metavar="SOURCE", help="A checkpoint: a folder or a Hub id.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="Where the release goes.")],
    outtype: Annotated[
        str | None, Option(metavar="TYPES", help="Default: q8_0,q6_k,q5_k_m,q4_k_m.")
    ] = None,
    recipe: writing.Recipe = None,
    baseline: Annotated[
        str | None,
        Option(metavar="TYPE", help="What the rest are measured against. Default: the source's."),
    ] = None,
    calibrate: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Make an importance matrix from this text, or .jsonl of chats."
        ),
    ] = None,
    calibration_chunks: Annotated[
        int | None, model_options.number("--calibration-chunks", help="Default: all of it.")
    ] = None,
    imatrix: writing.Imatrix = None,
    text: model_options.MeasuredText = None,
    context: model_options.ChunkSize = None,
    chunks: model_options.Chunks = None,
    max_kl: model_options.MaxKl = None,
    split_max_size: Annotated[str, Option(metavar="SIZE", help="For a shard.")] = "48G",
    no_tensor_first_split: writing.NoTensorFirstSplit = False,
    revision: Revision = None,
    stream: writing.Stream = False,
    repository: Annotated[
        str | None, Option("--repo", metavar="ID", help="For the upload command that is printed.")
    ] = None,
    force: reporting.Force = False,
    threads: writing.Threads = None,
    gpu_layers: model_options.GpuLayers = None,
    hardware: ReadHardware = Hardware,
    as_json: reporting.Json = False,
    debug: Debug = False,
) -> None:
    """Convert, check, verify and describe a ladder of types. Exits 1 at the first fault."""
    result = None
    with running(debug) as terminal:
        from ..release import FaultError, release

        try:
            result = release(
                source,
                folder,
                outtype=outtype,
                recipe=recipe,
                baseline=baseline,
                calibrate=calibrate,
                calibration_chunks=calibration_chunks,
                imatrix=imatrix,
                text=text,
                context=context,
                chunks=chunks,
                max_kl=max_kl,
                split_max_size=split_max_size,
                no_tensor_first_split=no_tensor_first_split,
                revision=revision,
                stream=stream,
                repository=repository,
                force=force,
                threads=threads,
                gpu_layers=gpu_layers,
                hardware=hardware(),
                reporter=terminal,
            )
        except FaultError as fault:
            terminal.error(str(fault))
        if result and as_json:
            reporting.print_json(result)
        elif result:
            terminal.notice(f"The release in {folder} is ready. To upload it, run:")
            reporting.print_lines([result.upload_command])
    reporting.exit_unless(result is not None)
