"""The command line: one module a verb, and the only code that prints or exits.

A verb imports the library inside its function, so that `--help` starts at once.
"""

import sys

try:
    from ..report import GlmtoolError  # noqa: F401
except ImportError as error:  # on Windows
    print(f"error: {error}", file=sys.stderr)
    sys.exit(2)
