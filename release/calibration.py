"""Decide how a release gets its imatrix, and which of its types are quantised with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..convert import OutputFile
from ..convert.content import ModelContent
from ..convert.request import ConversionRequest
from ..convert.targets import MixRequest, gains_from_calibration
from ..library.conversions import short_hash
from ..measure.corpus import corpus_chunks, require_every_file
from ..model.model_file import open_whole_model
from ..options.measure import CorpusOptions
from ..quant.mix import Mix
from ..storage.gguf.header import stand_in
from .folder import ReleaseFolder
from .imatrices import imatrix_of, is_for_another_text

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
    request: ConversionRequest,
    named: Sequence[OutputFile],
    content: ModelContent,
    folder: ReleaseFolder,
) -> SecondPass | None:
    """Plan the calibrated types. `named` has the file of each of the request's mixes.

    With no --calibrate, a file that is there stays as it was made, and a new one gets the imatrix
    that the release has already.
    """
    mixes, model = request.mixes[1:], calibrated_on(named).path
    if corpus := request.search.corpus:
        require_every_file(corpus, "--calibration-chunks")
        imatrix = _imatrix_path(IMATRIX, corpus, content, model, folder)
        is_made = imatrix.name != IMATRIX and imatrix in folder.imatrices
        waiting = [mix for mix in mixes if mix.name.upper() != CALIBRATED_ON]
        return SecondPass(waiting, imatrix, None if is_made else corpus)
    present = {
        mix.name: imatrix_of(file.path)
        for mix, file in zip(mixes, named[1:], strict=True)
        if file.path.is_file() and not folder.force
    }
    own = [] if folder.force else folder.imatrices
    in_use = {imatrix_of(path) for path in folder.released}
    found = max(own, key=lambda it: (it.name in present.values(), it.name in in_use), default=None)
    corpus = CorpusOptions(chunks=request.search.calibration_chunks)
    imatrix = found or _imatrix_path(DEFAULT_IMATRIX, corpus, content, model, folder)
    waiting = [
        mix
        for mix in mixes
        if gains_from_calibration(mix) and present.get(mix.name, imatrix.name) == imatrix.name
    ]
    return SecondPass(waiting, imatrix, None if found else corpus) if waiting else None


def calibrated_on(files: Sequence[OutputFile]) -> OutputFile:
    """Return the file that the imatrix is made on: the Q8_0, or else the baseline."""
    return next((file for file in files if str(file.name).upper() == CALIBRATED_ON), files[0])


def _imatrix_path(
    name: str, corpus: CorpusOptions, content: ModelContent, model: Path, folder: ReleaseFolder
) -> Path:
    """Give an imatrix its usual name, or one from its text if that name stands for another's."""
    usual = folder.path / name
    if folder.force or not folder.path.is_dir():
        return usual
    with stand_in(content.metadata, []) as path:
        chunks = corpus_chunks(open_whole_model(path), corpus)
    own = usual.with_name(f"imatrix-{short_hash(repr(chunks.tobytes()))}.gguf")
    return own if own.exists() or is_for_another_text(usual, chunks, model, folder) else usual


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
