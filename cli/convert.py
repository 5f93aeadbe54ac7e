"""glmtool convert"""

from ..options.convert import ConvertOptions
from .conversion_report import report_conversion
from .flags import AsJson, Verbose
from .terminal import Terminal


def convert(
    terminal: Terminal, options: ConvertOptions, as_json: AsJson = False, verbose: Verbose = False
) -> None:
    """Convert a Hugging Face checkpoint to GGUF, in one type or several.

    By default it writes the source's own precision, into the working directory.
    """
    from ..convert.converting import convert_checkpoint

    result = convert_checkpoint(options, terminal)
    report_conversion(result, terminal, options.write.dry_run, as_json, verbose)
