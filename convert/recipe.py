"""A recipe: a TOML file that names outputs and gives each its own mix of types."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..quant.mix import Mix, Tuning, read_tuning
from ..quant.types import parse_file_type
from ..report import InputError, excerpt, located, nearest
from ..storage.text import read_text
from ..storage.validation import require_version, validated

VERSION = 1
_NAME = re.compile(r"\w[\w.+-]*", re.ASCII)


class _OutputTable(BaseModel, extra="forbid"):
    """One [outputs.NAME] table. docs/quantize.md describes its keys."""

    type: str | None = None
    tensor_types: dict[str, str] = {}
    output_tensor_type: str | None = None
    token_embedding_type: str | None = None
    pure: bool = False


def read_recipe(path: Path) -> list[Mix]:
    try:
        document = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    require_version(document.pop("version", VERSION), VERSION, path)
    outputs = document.pop("outputs", None)
    if document or not (isinstance(outputs, dict) and outputs):
        stray = next(iter(document), "")
        found = stray and f", and has {excerpt(stray)}"
        raise InputError(
            f"{path} must have a table [outputs.NAME] for each file{found}.",
            nearest(stray, ["version", "outputs"]),
        )
    mixes = []
    for name, table in outputs.items():
        with located(f"{path}, [outputs.{name}]"):
            mixes.append(_read_output(name, table))
    return mixes


def _read_output(name: str, table: Any) -> Mix:
    if not _NAME.fullmatch(name):
        raise InputError("An output must be named in letters, digits and _ . + -.")
    output = validated(_OutputTable, table)
    kind = parse_file_type(output.type or name)
    tuning = read_tuning(**output.model_dump(exclude={"type"}))
    if kind.as_float is not None and tuning != Tuning():
        raise InputError(f"{kind.name} is not quantised, so it takes no other key than type.")
    return Mix(name, kind, tuning)
