"""Take over the measurements of an earlier glmtool, whose work folders had no ledger.

Such a folder's name does not cover the weights' content, the pruned layers or the unused parts of
an imatrix, and its files have no checksums. So they are checked first. The folder is only read.
"""

from contextlib import suppress
from pathlib import Path

from ...library.conversions import short_hash
from ...measure.imatrix import Imatrix, read_imatrix
from ...report import GlmtoolError
from ...storage.gguf.header import encode_header
from ..write.plan import PlanSettings
from ..write.saved_recipe import copy_imatrix
from .measurements import read_measurements
from .search.measuring import are_repeatable
from .search.space import MixSpace
from .text import CalibrationText
from .workspace import RECORD, Workspace


def adopt_earlier_measurements(
    workspace: Workspace, text: CalibrationText, given: Imatrix | None
) -> None:
    """Fill an empty workspace from the folder that an earlier glmtool made for the same job."""
    content, ledger = workspace.content, workspace.ledger
    record = _earlier_folder(workspace, text, given) / RECORD
    if ledger.is_intact(ledger.folder / RECORD) or not record.is_file():
        return
    with suppress(GlmtoolError):
        known = read_measurements(record)
        if text.own_count or not known.distortions:
            return
        imatrix = given or read_imatrix(record.with_name(workspace.imatrix_path.name))
        space = MixSpace(content, PlanSettings(imatrix=imatrix))
        if not are_repeatable(known, space, workspace, text):
            return
        if not given:
            copy_imatrix(imatrix, workspace.imatrix_path, replace=False, ledger=ledger)
        workspace.reporter.notice(f"Using the measurements in {record}.")
        workspace.measurements = known
        workspace.save()


def _earlier_folder(workspace: Workspace, text: CalibrationText, imatrix: Imatrix | None) -> Path:
    content = workspace.content
    model = encode_header(content.metadata, []), content.fingerprint, list(content.tensors), 1
    key = short_hash(repr((*model, text.key, imatrix and imatrix.file.sha256())))
    return workspace.location.with_name(Path(content.file_name(key)).stem)
