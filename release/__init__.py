"""Publish a model: convert it to a ladder of types, check each, and describe them.

The functions for auditing and calibrating are public here too.
"""

from ..audit.checking import Report, Reports
from ..audit.diffing import Comparison
from ..audit.editing import Edit
from ..audit.findings import Finding
from ..audit.inspection import Inspection
from ..audit.repairing import Repair
from ..audit.verification.results import Ranking, Verification
from ..measure.calibrating import Calibration
from .gate import FaultError
from .public import (
    check,
    check_folder,
    compare,
    diff,
    edit,
    imatrix,
    inspect,
    release,
    repair,
    verify,
)
from .releasing import LeftOutError, Release
from .summary import FileSummary

__all__ = [
    "Calibration",
    "Comparison",
    "Edit",
    "FaultError",
    "FileSummary",
    "Finding",
    "Inspection",
    "LeftOutError",
    "Ranking",
    "Release",
    "Repair",
    "Report",
    "Reports",
    "Verification",
    "check",
    "check_folder",
    "compare",
    "diff",
    "edit",
    "imatrix",
    "inspect",
    "release",
    "repair",
    "verify",
]
