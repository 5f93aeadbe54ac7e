"""The verb `release`."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ...convert import Conversion, OutputFile, convert
from ...convert.checkpoint.card import read_card
from ...convert.checkpoint.checkpoint import open_checkpoint
from ...convert.quant.mix import Tuning, read_mixes
from ...convert.quant.types import parse_file_type
from ...native.hardware import Hardware
from ...report import GlmtoolError, Reporter, some_of
from ...storage.files import sha256
from ...storage.output import write_text
from ...storage.source import Source, decode_text, read_small_file
from ..calibration.calibrating import imatrix as compute_imatrix
from ..calibration.corpus import read_conversations
from ..checking import check
from ..running import CHUNK_TOKENS, check_chunking
from ..texts import read_text_file
from ..verification.baseline import Quality
from ..verification.verifying import verify
from .card import CARD, CHART, card_of, chart_of
from .manifest import MANIFEST, SUMS, list_files, manifest_text, sums_text, unlisted_files

LADDER = "Q8_0,Q6_K,Q5_K_M,Q4_K_M"
SHARD_SIZE = "48G"  # the Hub has refused files over 50 GB
_CALIBRATED_ON = "Q8_0"
_MATRIX, _LOGITS = "imatrix.gguf", ".baseline.logits"


class FaultError(GlmtoolError):
    """A file of the release failed a check."""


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
    calibrate, imatrix, text, recipe = (
        None if path is None else Path(path).expanduser()
        for path in (calibrate, imatrix, text, recipe)
    )
    ladder = [
        mix.name for mix in read_mixes(outtype or (None if recipe else LADDER), None, Tuning())
    ]
    _check_inputs(calibrate, calibration_chunks, imatrix, text, context, chunks)
    origin = open_checkpoint(source, reporter, revision=revision, stream=stream).source
    commit = origin.commit if origin.is_remote else revision
    write = partial(
        convert,
        source,
        f"{folder}/",
        revision=commit,
        stream=stream,
        split_max_size=split_max_size,
        no_tensor_first_split=no_tensor_first_split,
        resume=True,
        force=force,
        threads=threads,
    )
    machine: dict[str, Any] = {"threads": threads, "gpu_layers": gpu_layers, "hardware": hardware}
    standard = parse_file_type(
        baseline or write(dry_run=True, reporter=_Silent()).files[0].type
    ).name

    conversions: list[Conversion] = []
    matrix = _matrix_fields(imatrix, None, None) if imatrix else None
    plain = list(dict.fromkeys([standard, _CALIBRATED_ON])) if calibrate else []
    if calibrate:
        reporter.notice(f"Converting to {' and '.join(plain)}, and calibrating.")
        conversions.append(write(outtype=plain, reporter=reporter))
        corpus: dict[str, Any] = {"messages" if _is_json(calibrate) else "text": calibrate}
        model, imatrix = conversions[0].files[-1].path, folder / _MATRIX
        made = compute_imatrix(
            model,
            imatrix,
            **corpus,
            chunks=calibration_chunks,
            force=force,
            reporter=reporter,
            **machine,
        )
        matrix = _matrix_fields(imatrix, calibrate, made.chunks)
    rest = [name for name in dict.fromkeys([standard, *ladder]) if name not in plain]
    if rest or recipe:
        reporter.notice(f"Converting to {', '.join([*rest, *([str(recipe)] if recipe else [])])}.")
        conversions.append(write(outtype=rest, recipe=recipe, imatrix=imatrix, reporter=reporter))

    outputs = [file for conversion in conversions for file in conversion.files]
    paths = [path for file in outputs for path in file.shards] + [folder / _MATRIX] * bool(
        calibrate
    )
    if strays := unlisted_files(folder, [path.name for path in paths]):
        raise GlmtoolError(
            f"{folder} also has {some_of(strays)}, which is not of this release. Move it."
        )
    (folder / MANIFEST).unlink(missing_ok=True)
    against: dict[str, Any] = {"source": source, "source_revision": commit, "reporter": reporter}
    passage: dict[str, Any] = {"text": text, "context": context, "chunks": chunks}
    qualities = _gate(outputs, folder / _LOGITS, against, machine, passage, max_kl, reporter)

    fields = {
        "glmtool": version("glmtool"),
        "source": {"name": origin.name, "repository": origin.repo_id, "commit": origin.commit},
        "architecture": conversions[0].architecture,
        "parameters": conversions[0].parameters,
        "options": {
            "outtype": ladder,
            "recipe": recipe and decode_text(read_small_file(recipe, str(recipe)), str(recipe)),
            "split_max_size": split_max_size,
            "no_tensor_first_split": no_tensor_first_split,
            "max_kl": max_kl,
        },
        "stop_tokens": [{"id": stop.id, "text": stop.text} for stop in conversions[0].stop_tokens],
        "imatrix": matrix,
        "evaluation": {
            "baseline": standard,
            "text": text and text.name,
            "text_sha256": text and sha256(text),
            "chunk_size": context or CHUNK_TOKENS,
        },
        "models": [
            _model_fields(file, quality, bool(matrix) and file.name not in plain)
            for file, quality in zip(outputs, qualities, strict=True)
        ],
    }
    _describe(folder, fields, paths, origin, force, reporter)
    command = [
        "hf",
        "upload",
        repository or f"{origin.name}-GGUF",
        str(folder),
        ".",
        "--exclude",
        ".*",
    ]
    return Release(folder / MANIFEST, shlex.join(command))


class _Silent(Reporter):
    """For a plan whose notices the real conversion will repeat."""

    def warning(self, message: str) -> None:
        pass


def _is_json(path: Path) -> bool:
    return path.suffix.lower() in (".jsonl", ".json", ".ndjson")


def _check_inputs(
    calibrate: Path | None,
    calibration_chunks: int | None,
    imatrix: Path | None,
    text: Path | None,
    context: int | None,
    chunks: int | None,
) -> None:
    """Now, and not after hours of converting."""
    if calibrate and imatrix:
        raise GlmtoolError("Give --calibrate or --imatrix, not both.")
    check_chunking(context, chunks)
    check_chunking(None, calibration_chunks)
    if text:
        read_text_file(text)
    if calibrate:
        (read_conversations if _is_json(calibrate) else read_text_file)(calibrate)


def _gate(
    outputs: Sequence[OutputFile],
    logits: Path,
    against: dict[str, Any],
    machine: dict[str, Any],
    passage: dict[str, Any],
    max_kl: float | None,
    reporter: Reporter,
) -> list[Quality | None]:
    """The first is the baseline. Every file is checked before any is run, which takes longer."""
    for file in outputs:
        reporter.notice(f"Checking {file.path.name}.")
        for finding in check(file.path, deep=True, **against).findings:
            message = f"{file.path}: {finding.id}: {finding.evidence}"
            if finding.severity == "error":
                raise FaultError(message)
            reporter.warning(message)
    qualities = []
    try:
        for file in outputs:
            reporter.notice(f"Verifying {file.path.name}.")
            role: dict[str, Any] = {"baseline": logits, "max_kl": max_kl}
            if not qualities:
                role = {"save_logits": logits, "force": True, **passage}
            result = verify(file.path, **against, **machine, **role)
            for step in result.steps:
                if step.status == "failed":
                    raise FaultError(f"{file.path}: {step.name}: {step.detail}")
                if step.status == "skipped":
                    reporter.warning(f"{file.path}: {step.name} was skipped. {step.detail}")
            qualities.append(result.quality)
    finally:
        logits.unlink(missing_ok=True)
    return qualities


def _matrix_fields(path: Path, text: Path | None, chunks: int | None) -> dict[str, Any]:
    return {
        "file": path.name,
        "sha256": sha256(path),
        "chunks": chunks,
        "text": text and text.name,
        "text_sha256": text and sha256(text),
    }


def _model_fields(file: OutputFile, quality: Quality | None, has_matrix: bool) -> dict[str, Any]:
    return {
        "name": file.name,
        "type": file.type,
        "files": [path.name for path in file.shards],
        "size": file.size,
        "bits_per_weight": file.bits_per_weight,
        "uses_imatrix": has_matrix and parse_file_type(file.type).as_float is None,
        "quality": quality and asdict(quality),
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
    if force or not (folder / CARD).exists():
        write_text(folder / CARD, card)
    elif (folder / CARD).read_bytes() != card.encode(errors="replace"):
        write_text(folder / f".{CARD}", card)
        reporter.warning(f"{folder / CARD} is kept as it was. The new card is .{CARD}, beside it.")
    write_text(folder / MANIFEST, manifest_text(fields, files))
