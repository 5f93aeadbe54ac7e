"""The Python packages that are installed."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import Distribution


def installed(name: str, folder: Path | None = None) -> "Distribution | None":
    """Return the package of this name, from Python's path or else only from `folder`."""
    from importlib.metadata import distributions  # slow to import, and most runs need none

    return next(iter(distributions(name=name, path=[str(folder)] if folder else sys.path)), None)
