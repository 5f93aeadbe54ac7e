"""glmtool quantize"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from ..audit.workers import start_workers
from ..options.convert import COPY, QuantizeOptions
from ..options.declare import Flag
from ..report import OptionError
from .conversion_report import report_conversion
from .flags import AsJson, Verbose
from .terminal import Terminal

_Rest = Annotated[
    Sequence[str], Flag("REST", "As for llama-quantize: [OUT.gguf] TYPE [THREADS].", repeats=True)
]


def quantize(
    terminal: Terminal,
    options: QuantizeOptions,
    rest: _Rest = (),
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Quantise a GGUF to one type or several, in one pass."""
    start_workers(template=False)
    from ..convert.converting import quantize_gguf

    result = quantize_gguf(_with_positional(options, list(rest)) if rest else options, terminal)
    report_conversion(result, terminal, options.write.dry_run, as_json, verbose)


def _with_positional(options: QuantizeOptions, rest: list[str]) -> QuantizeOptions:
    """Apply llama-quantize's arguments. With no OUT, its usual name goes beside the source."""
    from ..quant.types import parse_file_type

    has_threads = rest[1:] and rest[-1].isdecimal() and (rest[2:] or _is_type(rest[-2]))
    threads = int(rest.pop()) if has_threads else 0
    *output, kind = rest
    if output[1:] or options.types.outtype or (output and options.write.output):
        raise OptionError("Give IN.gguf [OUT.gguf] TYPE [THREADS], or else -o and --outtype.")
    name = COPY if kind.lower() == COPY else parse_file_type(kind).name
    source = Path(options.source).expanduser()
    usual = (source.parent if source.exists() else Path()) / f"ggml-model-{name.upper()}.gguf"
    place = output[0] if output else options.write.output or usual
    write = replace(options.write, output=place, threads=threads or options.write.threads)
    return replace(options, types=replace(options.types, outtype=name), write=write)


def _is_type(word: str) -> bool:
    from ..quant.types import parse_file_type

    try:
        return word.lower() == COPY or bool(parse_file_type(word))
    except OptionError:
        return False
