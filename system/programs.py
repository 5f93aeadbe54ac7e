"""Ask a program of the operating system for a fact."""

import shutil
import subprocess
from contextlib import suppress

_TIMEOUT_SECONDS = 10


def output_of(name: str, *arguments: str) -> str:
    """Return what the program prints, or "" if it is missing, fails or hangs."""
    if program := shutil.which(name):
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.check_output(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
            )
    return ""
