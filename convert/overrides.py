"""A publisher's corrections to the metadata, from a JSON file of GGUF keys."""

from pathlib import Path
from typing import Any

from ..report import InputError, excerpt
from ..storage.gguf.header import Metadata, Value, strings
from ..storage.json_text import parse_object
from ..storage.text import read_text
from .checkpoint.config import Config
from .general import SAMPLING_TYPES

_NOT_TEXT = (
    *("general.architecture", "general.alignment", "general.file_type"),
    *("general.quantization_version", "general.sampling.", "general.base_model.count"),
)
_LISTS = ("general.tags", "general.languages")
# The other keys describe tensors' shapes or the vocabulary, which a correction could only break.
_TUNABLE = (
    *(".context_length", ".rope.freq_base", ".attention.layer_norm_rms_epsilon"),
    *(".rope.scaling.factor", ".rope.scaling.original_context_length", ".expert_weights_scale"),
)
# llama.cpp's override files list these as objects, which GGUF holds as numbered keys.
_NUMBERED = {"general.base_models": "general.base_model", "general.datasets": "general.dataset"}


def read_overrides(path: Path) -> Config:
    return Config(parse_object(read_text(path), path), str(path))


def apply_overrides(metadata: Metadata, overrides: Config) -> Metadata:
    """null removes a descriptive key."""
    result = dict(metadata)
    for key, value in overrides.values.items():
        if prefix := _NUMBERED.get(key):
            result = {k: v for k, v in result.items() if not k.startswith(f"{prefix}.")}
            result |= _numbered(prefix, key, overrides)
        elif key.endswith(_TUNABLE) and key in metadata:
            if value is None:
                raise overrides.invalid(key, "a number")
            is_whole = isinstance(metadata[key], int)
            result[key] = overrides.integer(key) if is_whole else overrides.number(key)
        elif not key.startswith("general.") or (
            key.startswith(_NOT_TEXT) and key not in SAMPLING_TYPES
        ):
            raise InputError(
                f"{overrides.where} cannot set {excerpt(key)}.",
                "It can set descriptive general.* keys, and "
                f"{', '.join(k for k in metadata if k.endswith(_TUNABLE))}.",
            )
        elif value is None:
            result.pop(key, None)
        else:
            result[key] = _descriptive(key, value, overrides)
    return result


def _descriptive(key: str, value: Any, overrides: Config) -> Value:
    if key in SAMPLING_TYPES:
        setting = SAMPLING_TYPES[key]
        if (typed := setting.typed(value)) is None:
            raise overrides.invalid(key, setting.expected)
        return typed
    if key in _LISTS:
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise overrides.invalid(key, "a list of texts")
        return strings(value)
    if not isinstance(value, str):
        raise overrides.invalid(key, "a text")
    return value


def _numbered(prefix: str, key: str, overrides: Config) -> Metadata:
    entries = overrides.get(key, [])
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and all(isinstance(text, str) for text in entry.values())
        for entry in entries
    ):
        raise overrides.invalid(key, "a list of objects of texts")
    fields = {f"{prefix}.{n}.{k}": text for n, e in enumerate(entries) for k, text in e.items()}
    return {f"{prefix}.count": len(entries), **fields} if entries else {}
