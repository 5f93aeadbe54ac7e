"""The models on this machine: what a name means, and `pull`, `list`, `rm` and `fit`."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "FitReport",
    "FitRow",
    "LibraryContents",
    "ListedLeftover",
    "ListedModel",
    "fit",
    "list_models",
    "pull",
    "remove",
]

if TYPE_CHECKING:
    from .contents import LibraryContents, ListedLeftover, ListedModel
    from .fitting import FitReport, FitRow
    from .public import fit, list_models, pull, remove
else:

    def __getattr__(name: str) -> object:
        """Import a public name on first use. Every verb imports this package, and few need one."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "public" if name.islower() else "fitting" if name[:3] == "Fit" else "contents"
        return getattr(import_module(f".{module}", __name__), name)
