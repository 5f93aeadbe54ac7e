"""glmtool quantize"""

from ..audit.workers import start_workers
from ..options.convert import QuantizeOptions
from .conversion_report import report_conversion
from .flags import AsJson, Verbose
from .terminal import Terminal


def quantize(
    terminal: Terminal, options: QuantizeOptions, as_json: AsJson = False, verbose: Verbose = False
) -> None:
    """Quantise a GGUF to one type or several, in one pass."""
    start_workers(template=False)
    from ..convert.converting import quantize_gguf

    result = quantize_gguf(options, terminal)
    report_conversion(result, terminal, options.write.dry_run, as_json, verbose)
