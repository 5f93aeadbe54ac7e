"""Say what `convert` or `quantize` wrote, or would write."""

from collections import Counter
from typing import TYPE_CHECKING

from ..report import human_size
from .mix_table import mix_table
from .reporting import print_json, print_lines, print_paths
from .terminal import Terminal

if TYPE_CHECKING:
    from ..convert import Conversion, OutputFile


def report_conversion(
    result: "Conversion", terminal: Terminal, dry_run: bool, as_json: bool, verbose: bool
) -> None:
    """Print what a conversion wrote, or in a dry run what it would write."""
    is_preview = dry_run and not as_json
    if is_preview:
        print_lines([*_summary(result), *(_tensor_table(result) if verbose else ())])
    if verbose:
        _say_encoders(result, terminal)
    for file in (file for file in result.files if file.search and not as_json):
        for line in mix_table(file):
            terminal.notice(line)
    if as_json:
        print_json(result)
    elif is_preview:
        if result.parameters and not verbose:
            terminal.notice("--verbose lists each tensor with its type.")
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
    return ["", *lines] if lines else []


def _summary(result: "Conversion") -> list[str]:
    lines = [f"Architecture  {result.architecture}"]
    lines += [f"Parameters    {result.parameters:,}"] if result.parameters else []
    for stop in result.stop_tokens:
        lines.append(f"Stops on      {stop.text} ({stop.id}): {'; '.join(stop.reasons)}")
    for file in filter(None, [*result.files, result.projector]):
        lines.append(f"Would write   {file.path}: {_contents(file)}")
        fallbacks = Counter((t.fallback_from, t.type) for t in file.tensors if t.fallback_from)
        for (wanted, given), count in fallbacks.items():
            lines.append(f"  Fallback    {count} of them from {wanted} to {given}")
    return lines


def _contents(file: "OutputFile") -> str:
    size = f"{human_size(file.size)} ({file.size:,} bytes)"
    size += f" in {len(file.shards)} shards" if len(file.shards) > 1 else ""
    if not file.tensors:
        return f"vocabulary only, {size}"
    bits = f"{file.bits_per_weight:.2f} bits a weight"
    return f"{len(file.tensors)} tensors, {file.type or 'copied'}, {size}, {bits}"
