"""glmtool verify"""

from collections.abc import Sequence
from typing import Annotated

from ..audit.workers import start_workers
from ..options.audit import VerifyOptions
from ..options.declare import Flag
from ..options.measure import TextOptions
from ..options.running import DeviceOptions
from .flags import ANY_GGUF, AsJson
from .reporting import print_json, print_lines
from .terminal import Terminal


def verify(
    terminal: Terminal,
    files: Annotated[Sequence[str], Flag("FILE...", ANY_GGUF, repeats=True)],
    options: VerifyOptions,
    passage: TextOptions,
    devices: DeviceOptions,
    as_json: AsJson = False,
) -> bool:
    """Run GGUFs, and compare them with their checkpoint or a baseline. Exits 1 if a step fails.

    Several files give one table. Without --text, a baseline is compared on a built-in text.
    """
    start_workers()
    from ..audit.verification.verifying import verify_files
    from .verify_report import ranking_lines, verification_lines

    ranking = verify_files(files, options, passage, devices, terminal)
    first, *others = ranking.files
    if as_json:
        print_json(ranking)
    else:
        print_lines(ranking_lines(ranking) if others else verification_lines(first))
    return ranking.passed
