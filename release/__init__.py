"""Inspect, check, repair, verify, calibrate and release GGUFs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .calibration.calibrating import Calibration, imatrix
    from .checking import Report, check, check_folder
    from .diffing import Comparison, diff
    from .editing import Edit, edit
    from .findings import Finding
    from .inspection import Inspection, inspect
    from .publishing.gate import FaultError
    from .publishing.releasing import Release, release
    from .repairing import Repair, repair
    from .verification.verifying import Verification, verify

__all__ = [
    "Calibration",
    "Comparison",
    "Edit",
    "FaultError",
    "Finding",
    "Inspection",
    "Release",
    "Repair",
    "Report",
    "Verification",
    "check",
    "check_folder",
    "diff",
    "edit",
    "imatrix",
    "inspect",
    "release",
    "repair",
    "verify",
]

# Imported when first used: `inspect` takes less time in all than importing the others would.
_MODULES = {
    "calibration.calibrating": ("Calibration", "imatrix"),
    "checking": ("Report", "check", "check_folder"),
    "diffing": ("Comparison", "diff"),
    "editing": ("Edit", "edit"),
    "findings": ("Finding",),
    "inspection": ("Inspection", "inspect"),
    "publishing.gate": ("FaultError",),
    "publishing.releasing": ("Release", "release"),
    "repairing": ("Repair", "repair"),
    "verification.verifying": ("Verification", "verify"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
