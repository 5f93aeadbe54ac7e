"""Inspect, check, repair, edit, compare and verify GGUFs from any tool."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .checking import Report, check
    from .diffing import Comparison, diff
    from .editing import Edit, edit
    from .findings import Finding
    from .inspection import Inspection, inspect
    from .repairing import Repair, repair

__all__ = [
    "Comparison",
    "Edit",
    "Finding",
    "Inspection",
    "Repair",
    "Report",
    "check",
    "diff",
    "edit",
    "inspect",
    "repair",
]

# Imported when first used: `inspect` takes less time in all than importing the others would.
_MODULES = {
    "checking": ("Report", "check"),
    "diffing": ("Comparison", "diff"),
    "editing": ("Edit", "edit"),
    "findings": ("Finding",),
    "inspection": ("Inspection", "inspect"),
    "repairing": ("Repair", "repair"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
