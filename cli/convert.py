"""glmtool convert"""

from typing import Annotated

from typer import Argument, Option

from . import reporting, writing
from .verb import Debug, Revision, running


def convert(
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE", help="A checkpoint or a LoRA adapter: a folder, a Hub id or a link."
        ),
    ],
    output: writing.Output = None,
    outtype: Annotated[
        str | None,
        Option(
            metavar="TYPES",
            help="One or several, such as q4_k_m,q8_0,bf16. Default: the source's precision.",
        ),
    ] = None,
    recipe: writing.Recipe = None,
    imatrix: writing.Imatrix = None,
    tensor_types: writing.TensorTypes = None,
    output_tensor_type: writing.OutputTensorType = None,
    token_embedding_type: writing.TokenEmbeddingType = None,
    pure: writing.Pure = False,
    revision: Revision = None,
    vocab_only: Annotated[bool, Option("--vocab-only", help="Leave out the weights.")] = False,
    no_mtp: Annotated[
        bool, Option("--no-mtp", help="Leave out the multi-token prediction layers.")
    ] = False,
    base: Annotated[
        str | None,
        Option(metavar="SOURCE", help="What to merge an adapter into. Default: what it names."),
    ] = None,
    tokenizer: Annotated[
        str | None, Option(metavar="SOURCE", help="Take the tokenizer from here.")
    ] = None,
    chatglm_version: Annotated[
        int | None, Option(metavar="N", help="2 or 3, where the checkpoint does not show which.")
    ] = None,
    chat_template: reporting.NewTemplate = None,
    eog: Annotated[
        list[str] | None,
        Option(metavar="TOKEN", help="Also stop on this spelling or id. May be repeated."),
    ] = None,
    metadata: Annotated[
        str | None, Option("--metadata", metavar="FILE", help="A JSON object of GGUF keys to set.")
    ] = None,
    pre_tokenizer: Annotated[
        str | None,
        Option(metavar="NAME", help="llama.cpp's name for a pre-tokenizer that is not recognised."),
    ] = None,
    stream: writing.Stream = False,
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
    """Convert a Hugging Face checkpoint to GGUF, in one type or several."""
    with running(debug) as terminal:
        from ..convert import convert

        result = convert(
            source,
            output,
            outtype=outtype,
            recipe=recipe,
            imatrix=imatrix,
            tensor_types=tensor_types or (),
            output_tensor_type=output_tensor_type,
            token_embedding_type=token_embedding_type,
            pure=pure,
            revision=revision,
            vocab_only=vocab_only,
            mtp=not no_mtp,
            base=base,
            tokenizer=tokenizer,
            pre_tokenizer=pre_tokenizer,
            chatglm_version=chatglm_version,
            chat_template=chat_template,
            eog=eog or (),
            metadata=metadata,
            stream=stream,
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
