"""Write a release's GGUFs: in one pass, or in two with a calibration between."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...convert import Conversion, OutputFile
from ...convert.quant.types import parse_file_type
from ...report import GlmtoolError, Reporter
from ...storage.files import sha256
from ..calibration.calibrating import imatrix
from ..calibration.corpus import read_conversations
from ..running import check_chunking
from ..texts import read_text_file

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
        if self.corpus:  # now, and not after hours of converting
            (read_conversations if self.is_of_messages else read_text_file)(self.corpus)

    @property
    def is_of_messages(self) -> bool:
        return bool(self.corpus and self.corpus.suffix.lower() in (".jsonl", ".json", ".ndjson"))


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
    types: Sequence[str],
    recipe: Path | None,
    matrix: Matrix,
    running: Mapping[str, Any],
    reporter: Reporter,
) -> Ladder:
    """`types` begins with the baseline's. `running` has keywords of `imatrix`."""
    plain, conversions, path, chunks = [], [], matrix.given, None
    if matrix.corpus:
        plain = list(dict.fromkeys([types[0], _CALIBRATED_ON]))
        reporter.notice(f"Converting to {' and '.join(plain)}, and calibrating.")
        conversions.append(convert(outtype=plain, reporter=reporter))
        model = conversions[0].files[-1].path
        corpus = {"messages" if matrix.is_of_messages else "text": matrix.corpus, **running}
        made = imatrix(
            model, model.with_name(_MATRIX), chunks=matrix.chunks, reporter=reporter, **corpus
        )
        path, chunks = made.path, made.chunks
    rest, later = [name for name in dict.fromkeys(types) if name not in plain], ()
    if rest or recipe:
        reporter.notice(f"Converting to {', '.join([*rest, *([str(recipe)] if recipe else [])])}.")
        conversions.append(convert(outtype=rest, recipe=recipe, imatrix=path, reporter=reporter))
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
