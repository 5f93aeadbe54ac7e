"""Calibrate a model: have it write a text if it was given none, and make its imatrix."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ...measure.calibration_run import CalibrationJob, make_job, write_imatrix
from ...measure.corpus import Chunks
from ...measure.imatrix import Imatrix, read_imatrix
from ...report import Reporter
from ..content import ModelContent
from ..request import ConversionRequest
from .migration import adopt_earlier_measurements
from .own_text import write_own_text
from .prune.scoring import scores_path, write_scores
from .text import CalibrationText
from .workspace import CalibrationData, Workspace, open_workspace


@contextmanager
def calibrate(
    content: ModelContent, text: CalibrationText, request: ConversionRequest, reporter: Reporter
) -> Iterator[CalibrationData]:
    """Yield the text and the imatrix, with their workspace locked. Neither is made twice."""
    with open_workspace(content, text, request, reporter) as workspace:
        adopt_earlier_measurements(workspace, text, request.imatrix)
        if text.chunks is None:
            text = replace(text, chunks=_own_text(workspace, text.count))
        if request.prunes and not workspace.ledger.is_intact(scores_path(workspace)):
            write_scores(workspace, _job(workspace, text), with_imatrix=not request.imatrix)
        imatrix = _imatrix(workspace, text) if request.makes_imatrix else request.imatrix
        yield CalibrationData(workspace, text, imatrix)


def _own_text(workspace: Workspace, count: int) -> Chunks:
    if not workspace.measurements.own_text:
        chunks = write_own_text(workspace.original(), count, workspace.devices, workspace.reporter)
        workspace.measurements.own_text = chunks.tolist()
        workspace.save()
    return np.array(workspace.measurements.own_text, np.int32)


def _imatrix(workspace: Workspace, text: CalibrationText) -> Imatrix:
    if not workspace.ledger.is_intact(path := workspace.imatrix_path):
        job = _job(workspace, text)
        write_imatrix(job, path, workspace.ledger, workspace.devices, workspace.reporter)
    return read_imatrix(path)


def _job(workspace: Workspace, text: CalibrationText) -> CalibrationJob:
    chunks, _ = text.split()
    return make_job(workspace.original(), chunks, [text.dataset], process_output=text.holds_out)
