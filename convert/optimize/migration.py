"""Take over the measurements of an earlier glmtool, whose work folders had no ledger.

Such a folder's name does not cover the weights' content, the pruned layers or the unused parts of
an imatrix, and its files have no checksums. So they are checked first. The folder is only read.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...library.conversions import short_hash
from ...measure.imatrix import Imatrix, read_imatrix
from ...options.measure import CHUNK_TOKENS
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
        if any(len(chunk) != CHUNK_TOKENS for chunk in known.own_text):
            return
        if known.distortions:
            imatrix = given or read_imatrix(record.with_name(workspace.imatrix_path.name))
            if text.chunks is None:
                text = replace(text, chunks=np.array(known.own_text, np.int32))
            space = MixSpace(content, PlanSettings(imatrix=imatrix))
            if not are_repeatable(known, space, workspace, text):
                return
            if not given:
                copy_imatrix(imatrix, workspace.imatrix_path, replace=False, ledger=ledger)
            workspace.reporter.notice(f"Using the measurements in {record}.")
        else:
            # The model's own text cannot be checked, but any write to a file moves its ctime.
            written = record.stat().st_mtime_ns
            if any(file.path.stat().st_ctime_ns >= written for file in content.source_files):
                return
        workspace.measurements = known
        workspace.save()


def _earlier_folder(workspace: Workspace, text: CalibrationText, imatrix: Imatrix | None) -> Path:
    content = workspace.content
    model = encode_header(content.metadata, []), content.fingerprint, list(content.tensors), 1
    key = short_hash(repr((*model, text.key, imatrix and imatrix.file.sha256())))
    return workspace.location.with_name(Path(content.file_name(key)).stem)
