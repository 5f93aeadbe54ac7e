"""glmtool convert"""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..report import human_size
from .terminal import write_result
from .verb import Debug, Revision, running

if TYPE_CHECKING:
    from ..convert import Conversion

SCHEMA_VERSION = 1


def convert(
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE", help="A checkpoint or a LoRA adapter: a folder, a Hub id or a link."
        ),
    ],
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--outfile",
            metavar="PATH",
            help="A file, or a folder for one with the usual name. Default: the working directory.",
        ),
    ] = None,
    outtype: Annotated[
        str | None,
        Option(metavar="TYPE", help="f32, f16, bf16 or q8_0. Default: the source's precision."),
    ] = None,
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
    chat_template: Annotated[
        str | None,
        Option(
            "--chat-template", "--chat-template-file", metavar="FILE", help="Use this template."
        ),
    ] = None,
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
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the plan and its size, and write nothing.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    threads: Annotated[
        int | None, Option("-t", "--threads", metavar="N", help="Default: all cores.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    debug: Debug = False,
) -> None:
    """Convert a Hugging Face checkpoint to GGUF."""
    with running(debug) as terminal:
        from ..convert import convert

        result = convert(
            source,
            output,
            outtype=outtype,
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
            dry_run=dry_run,
            force=force,
            threads=threads,
            reporter=terminal,
        )
        if as_json:
            document = {"schema_version": SCHEMA_VERSION, "dry_run": dry_run, **asdict(result)}
            print(json.dumps(document, indent=2, default=str), flush=True)
        elif dry_run:
            write_result(_plan(result))
        else:
            stops = ", ".join(f"{stop.text} ({stop.id})" for stop in result.stop_tokens)
            size = human_size(sum(file.size for file in result.files))
            terminal.notice(f"Wrote {size} of {result.architecture}, which stops on {stops}.")
            write_result("".join(f"{file.path}\n" for file in result.files))


def _plan(result: "Conversion") -> str:
    lines = []
    for file in result.files:
        for tensor in file.tensors:
            shape = " x ".join(map(str, tensor.shape))
            size = human_size(tensor.size)
            lines.append(f"{tensor.name:<36} {tensor.type:<5} {shape:>18} {size:>10}")
    lines += [""] if lines else []
    lines.append(f"Architecture  {result.architecture}")
    lines += [f"Parameters    {result.parameters:,}"] if result.parameters else []
    for stop in result.stop_tokens:
        lines.append(f"Stops on      {stop.text} ({stop.id}): {'; '.join(stop.reasons)}")
    for file in result.files:
        contents = f"{len(file.tensors)} tensors, {file.type}" if file.type else "vocabulary only"
        size = f"{human_size(file.size)} ({file.size:,} bytes)"
        lines.append(f"Would write   {file.path}: {contents}, {size}")
    return "\n".join(lines) + "\n"
