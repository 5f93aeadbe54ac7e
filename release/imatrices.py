"""Which imatrix a GGUF was quantised with, and which text an imatrix was made from."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..convert import OutputFile
from ..convert.write.outputs import identity
from ..convert.write.plan import IGNORE_IMATRIX
from ..measure.calibration_run import CalibrationJob, make_job, progress_path, saved_progress
from ..measure.corpus import Chunks
from ..measure.imatrix import CHUNK_COUNT, read_imatrix
from ..measure.overlap import sketch_keys
from ..measure.runner import read_runnable
from ..model.model_file import open_whole_model
from ..report import GlmtoolError
from ..storage.disk.input import LocalFile
from ..storage.gguf.reader import read_header
from ..storage.gguf.splitting import FileLayout
from ..storage.resume import OPTIONS, record_of
from .folder import ImatrixUse, ReleaseFolder

_FILE, _DATASET = "quantize.imatrix.file", "quantize.imatrix.dataset"
_CHUNKS = "quantize.imatrix.chunks_count"


def imatrix_of(path: Path) -> str | None:
    """Return the name of the imatrix that a GGUF's keys have, if they can be read."""
    with suppress(GlmtoolError):  # `require_free` says what is wrong with such a file
        return read_header(path).get(_FILE, str) or None
    return None


def was_made_with(file: OutputFile, sha256: str) -> bool:
    """Tell by a model's resume record, which hashes its headers together with its imatrix."""
    headers = {}
    with suppress(GlmtoolError):
        for path in file.shards:
            headers[path] = FileLayout(LocalFile(path).read(0, read_header(path).data_start), {}, 0)
    recorded = (record_of(file.path).heading() or {}).get(OPTIONS)
    return recorded == identity("", "", headers, sha256)[OPTIONS]


def imatrix_use(file: OutputFile, at_hand: Mapping[Path, str]) -> ImatrixUse | None:
    """Describe a model's imatrix from its own keys. `at_hand` has each candidate's SHA-256."""
    model = open_whole_model(file.path)
    header, types = model.header, {tensor.info.type for tensor in model.tensors.values()}
    if not (name := header.get(_FILE, str)) or types <= {*IGNORE_IMATRIX}:
        return None
    path = next((path for path, sha256 in at_hand.items() if was_made_with(file, sha256)), None)
    # A model's keys name only the first of its imatrix's texts.
    texts = read_imatrix(path).datasets if path else filter(None, [header.get(_DATASET, str)])
    dataset = ", ".join(Path(each).name for each in texts) or None
    return ImatrixUse(path.name if path else name, dataset, header.get(_CHUNKS, int), path)


def is_for_another_text(path: Path, chunks: Chunks, model: Path, folder: ReleaseFolder) -> bool:
    """True if this name is taken: by our imatrix of other chunks, or by the files made with one.

    `model` is the file that would be calibrated. With it there, the comparison is exact.
    """
    job = _job(model, chunks)
    if path.exists():
        if not folder.ledger.owns(path):
            return False  # it is refused as the user's, unless a killed run has just written it
        return not (saved_progress(path, job, len(chunks)) if job else _tells_of(path, chunks))
    if job and (progress := progress_path(path)).exists() and not saved_progress(progress, job):
        return True
    users = (each for each in folder.released if imatrix_of(each) == path.name)
    return not all(_tells_of(each, chunks) for each in users)


def _job(model: Path, chunks: Chunks) -> CalibrationJob | None:
    with suppress(GlmtoolError):
        return make_job(read_runnable(model), chunks, [], process_output=False)
    return None


def _tells_of(path: Path, chunks: Chunks) -> bool:
    """True if a model's or an imatrix's keys have the number and the sketch of these chunks."""
    header = read_header(path)
    count = header.get(_CHUNKS, int) or header.get(CHUNK_COUNT, int)
    is_alike = sketch_keys("imatrix", chunks) == sketch_keys("imatrix", None, [header])
    return count == len(chunks) and is_alike
