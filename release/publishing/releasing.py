"""The verb `release`."""

import shlex
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ...convert import Conversion, convert
from ...convert.checkpoint.card import read_card
from ...convert.checkpoint.checkpoint import open_checkpoint
from ...convert.quant.mix import Tuning, read_mixes
from ...convert.quant.types import parse_file_type
from ...native.hardware import Hardware
from ...report import GlmtoolError, Reporter, some_of
from ...storage.output import write_text
from ...storage.resume import locked_folder
from ...storage.shards import read_gguf
from ...storage.source import Source
from ..calibration.corpus import corpus_chunks
from ..running import CHUNK_TOKENS
from ..texts import read_text_file
from ..verification.baseline import Quality
from ..verification.verifying import Passage
from .card import CARD, CHART, card_of, chart_of
from .gate import Gate
from .ladder import Ladder, Matrix, text_fields, write_ladder
from .manifest import MANIFEST, SUMS, list_files, manifest_text, sums_text, unlisted_files

LADDER = "Q8_0,Q6_K,Q5_K_M,Q4_K_M"
SHARD_SIZE = "48G"  # the Hub has refused files over 50 GB


@dataclass(frozen=True)
class Release:
    manifest: Path
    upload_command: str


def release(
    source: str | Path,
    folder: str | Path,
    *,
    outtype: str | Sequence[str] | None = None,
    recipe: str | Path | None = None,
    baseline: str | None = None,
    calibrate: str | Path | None = None,
    calibration_chunks: int | None = None,
    imatrix: str | Path | None = None,
    text: str | Path | None = None,
    context: int | None = None,
    chunks: int | None = None,
    max_kl: float | None = None,
    split_max_size: int | str = SHARD_SIZE,
    no_tensor_first_split: bool = False,
    revision: str | None = None,
    stream: bool = False,
    repository: str | None = None,
    force: bool = False,
    threads: int | None = None,
    gpu_layers: int | None = None,
    hardware: Hardware | None = None,
    reporter: Reporter | None = None,
) -> Release:
    """Convert to a ladder of types, check and verify each, and describe them in `folder`.

    The same call keeps the files that an earlier one finished. Raises FaultError at the first
    fault, and the folder then has no manifest.
    """
    reporter, folder = reporter or Reporter(), Path(folder).expanduser()
    text, recipe = _path(text), _path(recipe)
    named = outtype or (None if recipe else LADDER)
    types = [mix.name for mix in read_mixes(named, None, Tuning())]
    mixes = read_mixes(named, recipe, Tuning())
    matrix = Matrix(given=_path(imatrix), corpus=_path(calibrate), chunks=calibration_chunks)
    passage = Passage(text, context, chunks)
    if folder.is_dir() and Path(source).expanduser().resolve() == folder.resolve():
        raise GlmtoolError(f"{folder} is the checkpoint itself. Give the release another folder.")
    origin = open_checkpoint(source, reporter, revision=revision, stream=stream).source
    commit = origin.commit if origin.is_remote else revision
    splitting = {"split_max_size": split_max_size, "no_tensor_first_split": no_tensor_first_split}
    options: dict[str, Any] = {
        "revision": commit,
        "stream": stream,
        "threads": threads,
        **splitting,
    }
    write = partial(convert, source, f"{folder}/", resume=True, force=force, **options)
    _try_texts(partial(convert, source, revision=commit), passage, matrix)
    baseline = baseline or write(dry_run=True, reporter=_Silent()).files[0].type
    baseline = parse_file_type(baseline).name

    machine = {"threads": threads, "gpu_layers": gpu_layers, "hardware": hardware}
    running = {**machine, "force": force}
    gate = Gate(
        source={"source": source, "source_revision": commit},
        machine=machine,
        passage={"text": text, "context": context, "chunks": chunks},
        max_kl=max_kl,
        reporter=reporter,
    )
    recipe_text = recipe and read_text_file(recipe)
    fields: dict[str, Any] = {
        "glmtool": version("glmtool"),
        "source": {"name": origin.name, "repository": origin.repo_id, "commit": origin.commit},
        "options": {"outtype": types, "recipe": recipe_text, **splitting, "max_kl": max_kl},
        "evaluation": {
            "baseline": baseline,
            "chunk_size": context or CHUNK_TOKENS,
            **text_fields(text),
        },
    }
    with locked_folder(folder):
        ladder = write_ladder(write, mixes, baseline, matrix, running, reporter)
        if strays := unlisted_files(folder, [path.name for path in ladder.files]):
            raise GlmtoolError(
                f"{folder} also has {some_of(strays)}, which is not of this release."
            )
        (folder / MANIFEST).unlink(missing_ok=True)
        qualities = gate.admit([model.path for model in ladder.models])
        fields |= _ladder_fields(ladder, qualities)
        _describe(folder, fields, ladder.files, origin, force, reporter)
    upload = ["hf", "upload", repository or f"{origin.name}-GGUF", str(folder), "."]
    return Release(folder / MANIFEST, shlex.join([*upload, "--exclude", ".*"]))


class _Silent(Reporter):
    """For a plan whose warnings the real conversion will repeat."""

    def warning(self, message: str) -> None:
        pass


def _try_texts(convert: Callable[..., Conversion], passage: Passage, matrix: Matrix) -> None:
    """On the vocabulary alone, so that a bad text is refused before hours of converting."""
    with tempfile.TemporaryDirectory(prefix="glmtool-") as scratch:
        vocabulary = read_gguf(convert(scratch, vocab_only=True, reporter=_Silent()).written[0])
        passage.chunks(vocabulary)
        if matrix.corpus:
            corpus_chunks(vocabulary, *matrix.text_and_messages, CHUNK_TOKENS, matrix.chunks, False)


def _path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def _ladder_fields(ladder: Ladder, qualities: Sequence[Quality | None]) -> dict[str, Any]:
    models = [
        {
            "name": model.name,
            "type": model.type,
            "files": [path.name for path in model.shards],
            "size": model.size,
            "bits_per_weight": model.bits_per_weight,
            "uses_imatrix": model in ladder.calibrated,
            "quality": quality and asdict(quality),
        }
        for model, quality in zip(ladder.models, qualities, strict=True)
    ]
    conversion = ladder.conversion
    return {
        "architecture": conversion.architecture,
        "parameters": conversion.parameters,
        "stop_tokens": [{"id": stop.id, "text": stop.text} for stop in conversion.stop_tokens],
        "imatrix": ladder.matrix,
        "models": models,
    }


def _describe(
    folder: Path,
    fields: dict[str, Any],
    paths: Sequence[Path],
    origin: Source,
    force: bool,
    reporter: Reporter,
) -> None:
    """The manifest comes last, since it says that the release is whole."""
    files, card = list_files(paths, reporter), card_of(fields, read_card(origin, Reporter()))
    write_text(folder / SUMS, sums_text(files))
    if chart := chart_of(fields):
        write_text(folder / CHART, chart)
    ours, shown = folder / f".{CARD}", folder / CARD
    is_edited = shown.exists() and not (ours.exists() and ours.read_bytes() == shown.read_bytes())
    if is_edited and not force:
        reporter.warning(
            f"{shown} was edited, and is kept. The new card is {ours.name}, beside it."
        )
    else:
        write_text(shown, card)
    write_text(ours, card)
    write_text(folder / MANIFEST, manifest_text(fields, files))
