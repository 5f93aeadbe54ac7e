"""What is asked of each output file: from the command's options, or from a recipe."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gguf import GGMLQuantizationType

from ...report import GlmtoolError, excerpt
from ...storage.source import decode_text, read_small_file
from .types import FileType, parse_file_type, parse_tensor_type

RECIPE_VERSION = 1
_NAME = re.compile(r"\w[\w.+-]*", re.ASCII)
_OUTPUT_KEYS = {
    "type": str,
    "tensor_types": dict,
    "output_tensor_type": str,
    "token_embedding_type": str,
    "pure": bool,
}

Patterns = tuple[tuple[str, GGMLQuantizationType], ...]


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """Departures from a type's usual mix."""

    patterns: Patterns = ()
    """The first that is found in a tensor's name decides its type."""
    output_type: GGMLQuantizationType | None = None
    embedding_type: GGMLQuantizationType | None = None
    pure: bool = False

    def over(self, general: "Tuning") -> "Tuning":
        return Tuning(
            patterns=self.patterns + general.patterns,
            output_type=general.output_type if self.output_type is None else self.output_type,
            embedding_type=(
                general.embedding_type if self.embedding_type is None else self.embedding_type
            ),
            pure=self.pure or general.pure,
        )


@dataclass(frozen=True)
class Mix:
    name: str
    """For the file's name."""
    type: FileType
    tuning: Tuning


def read_tuning(
    tensor_types: Mapping[str, str] | Sequence[str] = (),
    output_tensor_type: str | None = None,
    token_embedding_type: str | None = None,
    pure: bool = False,
) -> Tuning:
    """`tensor_types` maps patterns to types, or lists them as PATTERN=TYPE."""
    if isinstance(tensor_types, Mapping):
        pairs = list(tensor_types.items())
    else:
        listed = [tensor_types] if isinstance(tensor_types, str) else tensor_types
        pairs = [_split_pattern(text) for text in listed]
    output, embedding = (
        None if name is None else parse_tensor_type(name)
        for name in (output_tensor_type, token_embedding_type)
    )
    patterns = tuple((_checked(pattern), parse_tensor_type(name)) for pattern, name in pairs)
    return Tuning(patterns=patterns, output_type=output, embedding_type=embedding, pure=pure)


def read_mixes(
    outtype: str | Sequence[str | Mix] | None, recipe: Path | None, tuning: Tuning
) -> list[Mix]:
    """Empty for the source's own precision. `tuning` applies to every quantised output."""
    given = outtype.split(",") if isinstance(outtype, str) else list(outtype or ())
    names = [name for name in given if not isinstance(name, Mix)]
    is_auto = [name.lower() for name in names] == ["auto"]
    types = [] if is_auto else dict.fromkeys(map(parse_file_type, names))
    mixes = [Mix(kind.name, kind, Tuning()) for kind in types]
    mixes += [mix for mix in given if isinstance(mix, Mix)]
    mixes += _read_recipe(recipe) if recipe else []
    if tuning != Tuning() and all(mix.type.as_float is not None for mix in mixes):
        raise GlmtoolError(
            "--tensor-type, --output-tensor-type, --token-embedding-type and --pure change a "
            "quantised type. Name one with --outtype."
        )
    return [
        replace(mix, tuning=mix.tuning.over(tuning)) if mix.type.as_float is None else mix
        for mix in mixes
    ]


def _split_pattern(text: str) -> tuple[str, str]:
    pattern, _, name = text.rpartition("=")
    if not pattern:
        raise GlmtoolError(
            f"--tensor-type {excerpt(text)} must be REGEX=TYPE, as in ffn_down=q6_k."
        )
    return pattern, name


def _checked(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise GlmtoolError(f"The pattern {excerpt(pattern)} is not valid: {error}.") from None
    return pattern


def _read_recipe(path: Path) -> list[Mix]:
    try:
        document = tomllib.loads(decode_text(read_small_file(path, str(path)), str(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise GlmtoolError(f"{path} is not valid TOML: {error}.") from None
    if (version := document.pop("version", RECIPE_VERSION)) != RECIPE_VERSION:
        raise GlmtoolError(
            f"{path} has version {excerpt(version)}, and this glmtool reads {RECIPE_VERSION}."
        )
    outputs = document.pop("outputs", None)
    if document or not (isinstance(outputs, dict) and outputs):
        stray = f", and has {excerpt(next(iter(document)))}" if document else ""
        raise GlmtoolError(f"{path} must have a table [outputs.NAME] for each file{stray}.")
    mixes = []
    for name, table in outputs.items():
        try:
            mixes.append(_read_output(name, table))
        except GlmtoolError as error:
            raise GlmtoolError(f"{path}, [outputs.{name}]: {error}") from None
    return mixes


def _read_output(name: str, table: Any) -> Mix:
    if not (_NAME.fullmatch(name) and isinstance(table, dict)):
        raise GlmtoolError("An output is a table, named in letters, digits and _ . + -.")
    for key, value in table.items():
        if key not in _OUTPUT_KEYS:
            raise GlmtoolError(f"There is no key {excerpt(key)}. Use {', '.join(_OUTPUT_KEYS)}.")
        if not isinstance(value, _OUTPUT_KEYS[key]):
            wanted = {str: "text", dict: "a table", bool: "true or false"}[_OUTPUT_KEYS[key]]
            raise GlmtoolError(f"{key} must be {wanted}, and is {excerpt(value)}.")
    options = dict(table)
    kind, tuning = parse_file_type(options.pop("type", name)), read_tuning(**options)
    if kind.as_float is not None and tuning != Tuning():
        raise GlmtoolError(f"{kind.name} is not quantised, so it takes no other key than type.")
    return Mix(name, kind, tuning)
