"""Write a release's GGUFs: in one pass, or in two with a calibration between."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...convert import Conversion, OutputFile
from ...convert.quant.mix import Mix, Tuning, read_mixes
from ...convert.quant.types import parse_file_type
from ...report import GlmtoolError, Reporter
from ...storage.files import sha256
from ..calibration.calibrating import imatrix
from ..running import check_chunking

_CALIBRATED_ON = "Q8_0"
_MATRIX = "imatrix.gguf"


@dataclass(frozen=True, kw_only=True)
class Matrix:
    """Where the importance matrix comes from, if there is one."""

    given: Path | None
    corpus: Path | None
    chunks: int | None

    def __post_init__(self) -> None:
        if self.given and self.corpus:
            raise GlmtoolError("Give --calibrate or --imatrix, not both.")
        check_chunking(None, self.chunks)

    @property
    def text_and_messages(self) -> tuple[Path | None, Path | None]:
        is_json = self.corpus and self.corpus.suffix.lower() in (".jsonl", ".json", ".ndjson")
        return (None, self.corpus) if is_json else (self.corpus, None)


@dataclass(frozen=True)
class Ladder:
    conversion: Conversion
    models: list[OutputFile]
    """The baseline is first."""
    calibrated: list[OutputFile]
    files: list[Path]
    matrix: dict[str, Any] | None
    """As the manifest records it."""


def write_ladder(
    convert: Callable[..., Conversion],
    mixes: Sequence[Mix],
    baseline: str,
    matrix: Matrix,
    running: Mapping[str, Any],
    reporter: Reporter,
) -> Ladder:
    """Of two mixes with one name, the later counts. `running` has keywords of `imatrix`."""
    plain = [baseline] + [_CALIBRATED_ON] * bool(matrix.corpus and baseline != _CALIBRATED_ON)
    pending = {mix.name: mix for mix in (*read_mixes(plain, None, Tuning()), *mixes)}
    conversions, path, chunks, later = [], matrix.given, None, ()
    if matrix.corpus:
        reporter.notice(f"Converting to {' and '.join(plain)}, and calibrating.")
        conversions.append(convert(outtype=list(map(pending.pop, plain)), reporter=reporter))
        model, (text, messages) = conversions[0].files[-1].path, matrix.text_and_messages
        corpus = {"text": text, "messages": messages, "chunks": matrix.chunks, **running}
        made = imatrix(model, model.with_name(_MATRIX), reporter=reporter, **corpus)
        path, chunks = made.path, made.chunks
    if pending:
        reporter.notice(f"Converting to {', '.join(pending)}.")
        conversions.append(convert(outtype=[*pending.values()], imatrix=path, reporter=reporter))
        later = conversions[-1].files
    models = [file for conversion in conversions for file in conversion.files]
    calibrated = [file for file in later if path and parse_file_type(file.type).as_float is None]
    files = [shard for model in models for shard in model.shards]
    files += [path] if path and matrix.corpus else []
    record = path and {
        "file": path.name,
        "sha256": sha256(path),
        "chunks": chunks,
        **text_fields(matrix.corpus),
    }
    return Ladder(conversions[0], models, calibrated, files, record)


def text_fields(text: Path | None) -> dict[str, str | None]:
    return {"text": text and text.name, "text_sha256": text and sha256(text)}
