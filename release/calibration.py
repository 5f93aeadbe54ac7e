"""Decide how a release gets its imatrix, and which of its types are quantised with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..convert import OutputFile
from ..convert.request import ConversionRequest
from ..convert.targets import MixRequest, gains_from_calibration
from ..options.measure import CorpusOptions
from ..quant.mix import Mix
from .earlier import imatrix_of
from .folder import ReleaseFolder

CALIBRATED_ON = "Q8_0"
IMATRIX, DEFAULT_IMATRIX = "imatrix.gguf", "imatrix-default.gguf"


@dataclass(frozen=True)
class SecondPass:
    """The types that wait for an imatrix, which is made on a file of the first pass.

    That file is in the release anyway, so calibration needs no copy of the model.
    """

    mixes: list[Mix | MixRequest]
    imatrix: Path
    corpus: CorpusOptions | None
    """The text to make the imatrix from. None if an earlier run has made it."""


def takes_two_passes(request: ConversionRequest, use_imatrix: bool) -> bool:
    """False if there is no imatrix to make, or if the pipeline makes it for a step of its own."""
    if request.imatrix or request.uses_gptq or request.measures or request.prunes:
        return False
    if request.search.calibrate:
        return not request.has_targets
    return use_imatrix and any(map(gains_from_calibration, request.mixes[1:]))


def plan_second_pass(
    request: ConversionRequest, named: Sequence[OutputFile], folder: ReleaseFolder
) -> SecondPass | None:
    """Plan the calibrated types. `named` has the file of each of the request's mixes.

    With no --calibrate, a file that is there stays as it was made, and a new one gets the imatrix
    that the release has already.
    """
    mixes = request.mixes[1:]
    if request.search.calibrate:
        waiting = [mix for mix in mixes if mix.name != CALIBRATED_ON]
        return SecondPass(waiting, folder.path / IMATRIX, request.search.corpus)
    present = {
        mix.name: imatrix_of(file.path)
        for mix, file in zip(mixes, named[1:], strict=True)
        if file.path.is_file() and not folder.force
    }
    own = [] if folder.force else folder.imatrices
    found = next(iter([*(path for path in own if path.name in present.values()), *own]), None)
    imatrix = found or folder.path / DEFAULT_IMATRIX
    waiting = [
        mix
        for mix in mixes
        if gains_from_calibration(mix) and present.get(mix.name, imatrix.name) == imatrix.name
    ]
    corpus = None if found else CorpusOptions(chunks=request.search.calibration_chunks)
    return SecondPass(waiting, imatrix, corpus) if waiting else None


def one_pass(request: ConversionRequest, mixes: Sequence[Mix | MixRequest]) -> ConversionRequest:
    """Narrow a request to some of its mixes, and leave out the options for calibrating."""
    has_targets = any(isinstance(mix, MixRequest) for mix in mixes)
    search = replace(
        request.search,
        calibrate=(),
        calibration_chunks=None,
        work_dir=None,
        measure=request.search.measure or (request.has_targets and not has_targets),
    )
    return replace(request, mixes=mixes, search=search)
