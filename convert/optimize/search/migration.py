"""Take over the measurements of an earlier glmtool, whose work folders had no ledger.

Such a folder's name does not cover the weights' content, the pruned layers or the unused parts of
an imatrix, and its files have no checksums. So they are checked first. The folder is only read.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np

from ....measure.imatrix import read_imatrix
from ....options.measure import CHUNK_TOKENS
from ....options.output import UNSPLIT
from ....report import GlmtoolError
from ....storage.gguf.header import encode_header
from ..workspace import RECORD, Workspace, digest
from .measurements import read_measurements
from .measuring import are_repeatable
from .space import MixSpace


def adopt_earlier_measurements(workspace: Workspace) -> None:
    """Fill an empty workspace from the folder that an earlier glmtool made for the same job."""
    if workspace.has_measurements or not (record := _earlier_folder(workspace) / RECORD).is_file():
        return
    with suppress(GlmtoolError):
        known, content = read_measurements(record), workspace.content
        if any(len(chunk) != CHUNK_TOKENS for chunk in known.own_text):
            return
        if not known.distortions:
            # The model's own text cannot be checked, but any write to a file moves its ctime.
            written = record.stat().st_mtime_ns
            if all(file.path.stat().st_ctime_ns < written for file in content.source_files):
                workspace.adopt(known, None)
            return
        imatrix = workspace.given_imatrix or read_imatrix(record.with_name(workspace.imatrix_name))
        chunks = workspace.chunks(own_text=np.array(known.own_text, np.int32))
        if are_repeatable(known, MixSpace(content, UNSPLIT, imatrix), workspace, chunks):
            workspace.adopt(known, imatrix)
            workspace.reporter.notice(f"Using the measurements in {record}.")


def _earlier_folder(workspace: Workspace) -> Path:
    content, imatrix = workspace.content, workspace.given_imatrix
    model = encode_header(content.metadata, []), content.fingerprint, list(content.tensors), 1
    name = digest(*model, workspace.text_digest, imatrix and imatrix.file.sha256())
    return workspace.home / Path(content.file_name(name)).stem
