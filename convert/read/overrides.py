"""A publisher's corrections to the metadata, from a JSON file of GGUF keys."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from gguf import GGUFValueType, Keys

from ...report import InputError, excerpt, nearest
from ...storage.gguf.header import Metadata, Value, strings
from ...storage.json_text import parse_object, strict_loads
from ...storage.text import read_text
from .checkpoint.config import Config
from .general import SAMPLING_TYPES, SamplingSetting

_CUSTOM = "custom"  # the object in the file that holds keys which only look misspelt
_INT, _FLOAT = GGUFValueType.INT32, GGUFValueType.FLOAT32
# These defaults are for llama.cpp's own samplers, and transformers' configs do not have them.
_SAMPLING = SAMPLING_TYPES | {
    f"general.sampling.{setting.field}": setting
    for setting in (
        SamplingSetting("xtc_probability", _FLOAT, 0, 1),
        SamplingSetting("xtc_threshold", _FLOAT, 0, 1),
        SamplingSetting("penalty_last_n", _INT, -1, 2**31 - 1),
        SamplingSetting("mirostat", _INT, 0, 2),
        SamplingSetting("mirostat_tau", _FLOAT, 0, 100),
        SamplingSetting("mirostat_eta", _FLOAT, 0, 100),
    )
}
# Keys that begin like this are not descriptive: they decide how the file is read.
_RESERVED = (
    *("general.architecture", "general.alignment", "general.file_type"),
    *("general.quantization_version", "general.tensor_extra."),
)
_LISTS = ("general.tags", "general.languages")
_COUNTS = (Keys.General.BASE_MODEL_COUNT, Keys.General.DATASET_COUNT)
# The other keys describe tensors' shapes or the vocabulary, which a correction could only break.
TUNABLE = (
    *(".context_length", ".rope.freq_base", ".attention.layer_norm_rms_epsilon"),
    *(".rope.scaling.factor", ".rope.scaling.original_context_length", ".expert_weights_scale"),
)
# llama.cpp's override files list these as objects, which GGUF holds as numbered keys.
_NUMBERED = {"general.base_models": "general.base_model", "general.datasets": "general.dataset"}
_GENERAL_KEYS = [key for name, key in vars(Keys.General).items() if name.isupper()]
_STANDARD = (
    *(key for key in _GENERAL_KEYS if not key.startswith(_RESERVED)),
    *_NUMBERED,
    "general.source.huggingface.repository",  # llama.cpp has it, and the gguf package does not
)


def read_overrides(path: Path) -> Config:
    """Read the JSON file of --metadata."""
    values = parse_object(read_text(path), path, strict=True)
    return Config({key: _unquoted(key, value) for key, value in values.items()}, str(path))


def _unquoted(key: str, value: Any) -> Any:
    """People put numbers in quotes. That is unambiguous if the key can hold only a number."""
    if isinstance(value, str) and (key in (*_SAMPLING, *_COUNTS) or key.endswith(TUNABLE)):
        with suppress(ValueError):
            return strict_loads(value)
    return value


def gives_licence(overrides: Config | None) -> bool:
    """True if the corrections state the licence, or with a null that there is none."""
    return overrides is not None and Keys.General.LICENSE in overrides.values


def with_corrections(metadata: Metadata, overrides: Config | None, name: str | None) -> Metadata:
    """Return the metadata with --metadata's corrections and the chosen name applied."""
    metadata = _apply_overrides(metadata, overrides) if overrides else metadata
    return metadata | ({Keys.General.NAME: name} if name else {})


def _apply_overrides(metadata: Metadata, overrides: Config) -> Metadata:
    """The metadata with the corrections. A null removes a descriptive key."""
    result, given = dict(metadata), {}
    for key in overrides.values:
        if prefix := _NUMBERED.get(key):
            replaced = {name for name in result if name.startswith(f"{prefix}.")} - given.keys()
            result = {name: value for name, value in result.items() if name not in replaced}
        for name, value in _changes(key, metadata, overrides).items():
            if given.setdefault(name, value) != value:
                cause = f"{overrides.where} gives {excerpt(name)} two different values."
                raise InputError(cause, "Keep one of them.")
            if value is None:
                result.pop(name, None)
            else:
                result[name] = value
    return result


def _changes(key: str, metadata: Metadata, overrides: Config) -> dict[str, Value | None]:
    """The GGUF keys that one key of the file sets."""
    tunable = [name for name in metadata if name.endswith(TUNABLE)]
    if key in tunable:
        if overrides.get(key) is None:
            raise overrides.invalid(key, "a number")
        is_whole = isinstance(metadata[key], int)
        return {key: overrides.integer(key) if is_whole else overrides.number(key)}
    if key == _CUSTOM:
        custom = overrides.section(key)
        for name in custom.values:
            _require_descriptive(name, custom, tunable)
        return {name: _descriptive(name, custom) for name in custom.values}
    if key in _NUMBERED:
        return _numbered(key, overrides)
    _require_descriptive(key, overrides, tunable)
    _refuse_misspelling(key, overrides)
    return {key: _descriptive(key, overrides)}


def _refuse_misspelling(key: str, overrides: Config) -> None:
    """A key that is unlike any standard one is the publisher's own, and is written as it is."""
    number = re.search(r"\.(\d+)\.", key)
    standard = [pattern.format(id=number[1] if number else 0) for pattern in _STANDARD]
    likeness = 0 if key.startswith("general.sampling.") else 0.88  # no sampler reads a custom key
    if key not in standard and (hint := nearest(key, standard, likeness)):
        raise InputError(
            f"{overrides.where} has the unknown key {excerpt(key)}.",
            f'{hint} If it is a key of your own, put it in an object named "{_CUSTOM}".',
        )


def _require_descriptive(key: str, overrides: Config, tunable: list[str]) -> None:
    if not key.startswith("general.") or key.startswith(_RESERVED):
        choices = [*tunable, *(name for name in _STANDARD if "{id}" not in name)]
        hint = "" if key in _GENERAL_KEYS else nearest(key, choices)
        raise InputError(
            f"{overrides.where} cannot set {excerpt(key)}.",
            f"{hint} It can set descriptive general.* keys, and {', '.join(tunable)}.".lstrip(),
        )


def _descriptive(key: str, overrides: Config) -> Value | None:
    if (value := overrides.get(key)) is None:
        return None
    if setting := _SAMPLING.get(key):
        if (typed := setting.typed(value)) is None:
            raise overrides.invalid(key, setting.expected)
        return typed
    if key in _COUNTS:
        return overrides.integer(key, least=0)
    if key in _LISTS:
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise overrides.invalid(key, "a list of texts")
        return strings(value)
    if not isinstance(value, str):
        raise overrides.invalid(key, "a text")
    return value


def _numbered(key: str, overrides: Config) -> dict[str, Value | None]:
    prefix, entries = _NUMBERED[key], overrides.get(key, [])
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and all(isinstance(text, str) for text in entry.values())
        for entry in entries
    ):
        raise overrides.invalid(key, "a list of objects of texts")
    fields = {f"{prefix}.{n}.{k}": text for n, e in enumerate(entries) for k, text in e.items()}
    for field in fields:
        _refuse_misspelling(field, overrides)
    return {f"{prefix}.count": len(entries), **fields} if entries else {}
