"""glmtool quantize"""

from typing import Annotated

from typer import Argument, Option

from . import reporting, writing
from .verb import Debug, running


def quantize(
    source: Annotated[
        str, Argument(metavar="FILE", help="A GGUF of any architecture, or any shard of one.")
    ],
    output: writing.Output = None,
    outtype: Annotated[
        str | None, Option(metavar="TYPES", help="One or several, such as q4_k_m,q6_k,q8_0.")
    ] = None,
    recipe: writing.Recipe = None,
    imatrix: writing.Imatrix = None,
    tensor_types: writing.TensorTypes = None,
    output_tensor_type: writing.OutputTensorType = None,
    token_embedding_type: writing.TokenEmbeddingType = None,
    pure: writing.Pure = False,
    allow_requantize: Annotated[
        bool,
        Option("--allow-requantize", help="Also re-encode tensors that are already quantised."),
    ] = False,
    split_max_size: writing.SplitMaxSize = None,
    split_max_tensors: writing.SplitMaxTensors = None,
    no_tensor_first_split: writing.NoTensorFirstSplit = False,
    resume: writing.Resume = False,
    part: writing.Part = None,
    cluster: writing.Cluster = None,
    dry_run: writing.DryRun = False,
    force: reporting.Force = False,
    threads: writing.Threads = None,
    as_json: reporting.Json = False,
    verbose: writing.Verbose = False,
    debug: Debug = False,
) -> None:
    """Quantise a GGUF to one type or several, in one pass."""
    with running(debug) as terminal:
        from ..convert import quantize

        result = quantize(
            source,
            output,
            outtype=outtype,
            recipe=recipe,
            imatrix=imatrix,
            tensor_types=tensor_types or (),
            output_tensor_type=output_tensor_type,
            token_embedding_type=token_embedding_type,
            pure=pure,
            allow_requantize=allow_requantize,
            split_max_size=split_max_size,
            split_max_tensors=split_max_tensors,
            no_tensor_first_split=no_tensor_first_split,
            resume=resume,
            part=part,
            cluster=cluster,
            dry_run=dry_run,
            force=force,
            threads=threads,
            reporter=terminal,
        )
        writing.report(result, terminal, dry_run=dry_run, as_json=as_json, verbose=verbose)
