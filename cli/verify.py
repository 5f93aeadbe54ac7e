"""glmtool verify"""

from ..audit.workers import start_workers
from ..options.audit import VerifyOptions
from ..options.measure import TextOptions
from ..options.running import DeviceOptions
from .flags import AsJson, GgufName
from .reporting import print_json, print_lines, table
from .terminal import Terminal


def verify(
    terminal: Terminal,
    file: GgufName,
    options: VerifyOptions,
    passage: TextOptions,
    devices: DeviceOptions,
    as_json: AsJson = False,
) -> bool:
    """Run a GGUF, and compare it with its checkpoint or a baseline. Exits 1 if a step fails.

    Without --text, a baseline is compared on a short built-in text.
    """
    start_workers()
    from ..audit.verification.verifying import verify_file

    result = verify_file(file, options, passage, devices, terminal)
    if as_json:
        print_json(result, passed=result.passed)
    else:
        rows = [(step.status, step.name, step.detail) for step in result.steps]
        print_lines(table(rows))
    return result.passed
