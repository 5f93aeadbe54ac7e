"""Calibrate a model: have it write any text that is still lacking, and make its imatrix."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ...measure.calibration_run import CalibrationJob, make_job, write_imatrix
from ...measure.corpus import Chunks
from ...measure.imatrix import Imatrix, read_imatrix
from ...measure.text_coverage import TextCoverage, expected_coverage, imatrix_coverage, routed_share
from ...options.measure import CHUNK_TOKENS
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
        if text.own_count:
            own = _own_text(workspace, text.own_count)
            text = replace(text, chunks=np.concatenate([text.chunks, own]))
        if request.prunes and not workspace.ledger.is_intact(scores_path(workspace)):
            write_scores(workspace, _job(workspace, text), with_imatrix=not request.imatrix)
        imatrix = _imatrix(workspace, text) if request.makes_imatrix else request.imatrix
        yield CalibrationData(workspace, text, imatrix)


def report_coverage(data: CalibrationData, request: ConversionRequest) -> TextCoverage:
    """Say how many tokens the model and its experts were calibrated on, and return that."""
    text, share = data.text, routed_share(data.workspace.content.metadata)
    # An imatrix from elsewhere counts another text than the one that GPTQ and pruning use.
    if data.imatrix and not (request.imatrix and (request.uses_gptq or request.prunes)):
        coverage = imatrix_coverage(data.imatrix, share)
    else:
        tokens = (text.count - text.validation_count) * CHUNK_TOKENS
        coverage = expected_coverage(text.dataset, tokens, share)
    data.workspace.reporter.notice(coverage.describe())
    return coverage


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
