"""What `convert` and `quantize` share: their options for types and files, and their report."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..report import human_size
from .reporting import print_json, print_paths
from .terminal import Terminal, write_result

if TYPE_CHECKING:
    from ..convert import Conversion, OutputFile


Output = Annotated[
    str | None,
    Option(
        "-o",
        "--outfile",
        metavar="PATH",
        help="A file, or a folder for files with the usual names. Default: the working directory.",
    ),
]
Recipe = Annotated[
    Path | None, Option("--recipe", metavar="FILE", help="TOML: outputs, each with its own mix.")
]
Imatrix = Annotated[
    Path | None, Option("--imatrix", metavar="FILE", help="An importance matrix of llama.cpp's.")
]
TensorTypes = Annotated[
    list[str] | None,
    Option("--tensor-type", metavar="REGEX=TYPE", help="For tensors so named. May be repeated."),
]
OutputTensorType = Annotated[
    str | None, Option("--output-tensor-type", metavar="TYPE", help="For output.weight.")
]
TokenEmbeddingType = Annotated[
    str | None, Option("--token-embedding-type", metavar="TYPE", help="For token_embd.weight.")
]
Pure = Annotated[bool, Option("--pure", help="One type for every matrix, and not the usual mix.")]
SplitMaxSize = Annotated[
    str | None, Option("--split-max-size", metavar="SIZE", help="For a shard, such as 50G or 500M.")
]
SplitMaxTensors = Annotated[
    int | None, Option("--split-max-tensors", metavar="N", help="For a shard.")
]
NoTensorFirstSplit = Annotated[
    bool, Option("--no-tensor-first-split", help="Only metadata in the first shard.")
]
Resume = Annotated[
    bool, Option("--resume", help="Keep the files that a run finished. Shards always are.")
]
Part = Annotated[
    str | None, Option("--part", metavar="K/N", help="Write only worker K's share of the shards.")
]
Cluster = Annotated[
    str | None, Option("--cluster", metavar="ADDRESS", help="A Dask scheduler to write the shards.")
]
Stream = Annotated[
    bool, Option("--stream", help="Read the weights from the Hub as needed, and store none.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Show the plan and its size, and write nothing.")]
Threads = Annotated[int | None, Option("-t", "--threads", metavar="N", help="Default: all cores.")]
Verbose = Annotated[bool, Option("-v", "--verbose", help="Say which code encoded each type.")]


def report(
    result: "Conversion", terminal: Terminal, *, dry_run: bool, as_json: bool, verbose: bool
) -> None:
    if verbose:
        _say_encoders(result, terminal)
    if as_json:
        print_json(result, dry_run=dry_run)
    elif dry_run:
        write_result("".join(f"{line}\n" for line in [*_tensor_table(result), *_summary(result)]))
    else:
        stops = ", ".join(f"{stop.text} ({stop.id})" for stop in result.stop_tokens)
        size = human_size(sum(path.stat().st_size for path in result.written))
        terminal.notice(
            f"Wrote {size} of {result.architecture}{stops and f', which stops on {stops}'}."
        )
        print_paths(result.written)


def _say_encoders(result: "Conversion", terminal: Terminal) -> None:
    types: dict[str, set[str]] = {}
    for tensor in (tensor for file in result.files for tensor in file.tensors):
        types.setdefault(tensor.encoder, set()).add(tensor.type)
    names = {"copied": "Copied", "ggml": "By ggml's quantisers"}
    for encoder, found in types.items():
        name = names.get(encoder, f"By glmtool's {encoder} kernels")
        terminal.notice(f"{name}: {', '.join(sorted(found))}.")


def _tensor_table(result: "Conversion") -> list[str]:
    """A row for each tensor, with its type and size in each file."""
    lines = []
    for row in zip(*(file.tensors for file in result.files), strict=True):
        cells = "".join(f" {tensor.type:>7} {human_size(tensor.size):>9}" for tensor in row)
        lines.append(f"{row[0].name:<36} {' x '.join(map(str, row[0].shape)):>18}{cells}")
    return [*lines, ""] if lines else []


def _summary(result: "Conversion") -> list[str]:
    lines = [f"Architecture  {result.architecture}"]
    lines += [f"Parameters    {result.parameters:,}"] if result.parameters else []
    for stop in result.stop_tokens:
        lines.append(f"Stops on      {stop.text} ({stop.id}): {'; '.join(stop.reasons)}")
    for file in result.files:
        lines.append(f"Would write   {file.path}: {_contents(file)}")
        fallbacks = Counter((t.fallback_from, t.type) for t in file.tensors if t.fallback_from)
        for (wanted, given), count in fallbacks.items():
            lines.append(f"  Fallback    {count} of them from {wanted} to {given}")
    return lines


def _contents(file: "OutputFile") -> str:
    size = f"{human_size(file.size)} ({file.size:,} bytes)"
    size += f" in {len(file.shards)} shards" if len(file.shards) > 1 else ""
    if file.type is None:
        return f"vocabulary only, {size}"
    bits = f"{file.bits_per_weight:.2f} bits a weight"
    return f"{len(file.tensors)} tensors, {file.type}, {size}, {bits}"
