"""A recipe: a TOML file that names outputs and gives each its own mix of types."""

import json
import re
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..quant.mix import Mix, TensorTypeOverrides, parse_type_overrides, usual_mix
from ..report import InputError, excerpt, located, nearest
from ..storage.text import read_text
from ..storage.validation import require_version, validated
from .targets import Methods, MixRequest, request_of_bits, request_of_size

VERSION = 1
_NAME = re.compile(r"\w[\w.+-]*", re.ASCII)


class _OutputTable(BaseModel, extra="forbid"):
    """One [outputs.NAME] table. docs/quantize.md describes its keys."""

    type: str | None = None
    target_size: int | str | None = None
    target_bpw: float | None = None
    tensor_types: dict[str, str] = {}
    output_tensor_type: str | None = None
    token_embedding_type: str | None = None
    pure: bool = False
    gptq: bool = False
    best: bool = False
    size_only: bool = False


def read_recipe(path: Path, methods: Methods) -> tuple[list[Mix | MixRequest], Path | None]:
    """Return a recipe's outputs, and the imatrix that it names relative to its folder.

    `methods` are the command's, which hold where an output does not set its own.
    """
    try:
        document = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    require_version(document.pop("version", VERSION), VERSION, path)
    outputs, imatrix = document.pop("outputs", None), document.pop("imatrix", None)
    if not isinstance(imatrix, str | None):
        raise InputError(f"imatrix in {path} must be a file's name, and is {excerpt(imatrix)}.")
    if document or not (isinstance(outputs, dict) and outputs):
        stray = next(iter(document), "")
        found = stray and f", and has {excerpt(stray)}"
        raise InputError(
            f"{path} must have a table [outputs.NAME] for each file{found}.",
            nearest(stray, ["version", "imatrix", "outputs"]),
        )
    mixes = []
    for name, table in outputs.items():
        with located(f"{path}, [outputs.{name}]"):
            mixes.append(_read_output(name, table, methods))
    return mixes, path.parent / imatrix if imatrix else None


def _read_output(name: str, table: Any, methods: Methods) -> Mix | MixRequest:
    if not _NAME.fullmatch(name):
        raise InputError("An output must be named in letters, digits and _ . + -.")
    output = validated(_OutputTable, table)
    deciding = {"type", "target_size", "target_bpw"}
    own = output.model_dump(include={"gptq", "best", "size_only"}, exclude_unset=True)
    overrides = parse_type_overrides(**output.model_dump(exclude={*deciding, *vars(methods)}))
    if len(deciding & output.model_fields_set) > 1:
        raise InputError("An output takes only one of type, target_size and target_bpw.")
    if output.target_size is not None:
        mix = request_of_size(output.target_size)
    elif output.target_bpw is not None:
        mix = request_of_bits(output.target_bpw)
    else:
        mix = usual_mix(output.type or name)
    if not mix.is_quantised and (overrides != TensorTypeOverrides() or output.gptq):
        raise InputError(f"{mix.name} is not quantised, so it takes no other key than type.")
    methods = replace(methods, **own)
    mix = methods.applied_to(replace(mix, name=name, overrides=overrides))
    if isinstance(mix, MixRequest):
        return replace(mix, lacks_type=False)
    if output.size_only and not methods.best:
        raise InputError("size_only needs best, target_size or target_bpw.")
    return mix


def recipe_text(mixes: Sequence[Mix], imatrix: str | None) -> str:
    """Write the recipe that `read_recipe` turns back into these mixes."""
    lines = [f"version = {VERSION}", *([f"imatrix = {_quoted(imatrix)}"] if imatrix else [])]
    for mix in mixes:
        table, overrides = f"outputs.{_quoted(mix.name)}", mix.overrides
        types = {
            "type": mix.type,
            "output_tensor_type": overrides.output_type,
            "token_embedding_type": overrides.embedding_type,
        }
        lines += ["", f"[{table}]"]
        lines += [
            f"{key} = {_quoted(kind.name)}" for key, kind in types.items() if kind is not None
        ]
        lines += ["pure = true"] if overrides.pure else []
        lines += ["gptq = true"] if mix.gptq else []
        lines += ["", f"[{table}.tensor_types]"] if overrides.patterns else []
        # Only the first of two equal patterns has any effect, and TOML takes a key once.
        first = dict(reversed(overrides.patterns))
        lines += [
            f"{_quoted(pattern)} = {_quoted(first[pattern].name)}"
            for pattern in dict(overrides.patterns)
        ]
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    """Single quotes leave a pattern's backslashes alone. A JSON string is TOML too."""
    is_literal = text.isprintable() and "'" not in text
    return f"'{text}'" if is_literal else json.dumps(text, ensure_ascii=False)
