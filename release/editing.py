"""The verb `edit`."""

import json
import math
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gguf import GGUFValueType, Keys

from ..eog import find_token
from ..markup.template import read_template_file
from ..report import GlmtoolError, Reporter, excerpt
from ..storage.header import SCALAR_CODES, Typed
from ..storage.shards import LAYOUT_KEYS, Gguf, Shard
from .checking import Checker
from .inspection import no_such_key, open_described
from .rewriting import require_one_destination, rewrite
from .values import Change, changes_between
from .view import View

_Type = GGUFValueType
_FLOATS = (_Type.FLOAT32, _Type.FLOAT64)
# GGUF's names, and those of llama.cpp's --override-kv.
_TYPES = {kind.name.lower(): kind for kind in _Type if kind != _Type.ARRAY}
_TYPES |= {"int": _Type.UINT32, "float": _Type.FLOAT32, "str": _Type.STRING}
# llama.cpp refuses these keys as integers, which is how people type them.
_FLOAT_KEYS = ("freq_base", "epsilon", "factor", "_scale", ".temp", "_p", "penalty_repeat")
_TEXT_KEY = re.compile(
    r"general\.(?!sampling\.|.*(count|tags|languages|datasets|file_type|quantization_version)$).*"
)


@dataclass(frozen=True)
class Edit:
    changes: tuple[Change, ...]
    written: tuple[Path, ...]


def edit(
    file: str | Path,
    output: str | Path | None = None,
    *,
    in_place: bool = False,
    values: Mapping[str, Any] | None = None,
    remove: Sequence[str] = (),
    chat_template: str | Path | None = None,
    add_stops: Sequence[str | int] = (),
    dry_run: bool = False,
    force: bool = False,
    reporter: Reporter | None = None,
) -> Edit:
    """Change a GGUF's metadata, in `output` or in place, as safely as `repair` does.

    A key in `values` keeps its type, unless its value is text of the form TYPE:VALUE.
    `chat_template` is a path. `add_stops` holds spellings or ids.
    """
    reporter = reporter or Reporter()
    require_one_destination(output, in_place, dry_run)
    values = values or {}
    if not (values or remove or chat_template or add_stops):
        raise GlmtoolError("Name a change: --set, --remove, --chat-template-file or --add-stop.")
    checker = Checker(reporter=reporter)
    files = open_described(Path(file), None, reporter)
    model, before = View(files), files.header.metadata
    values, remove = {model.key(key): v for key, v in values.items()}, list(map(model.key, remove))
    for key in (*values, *remove):
        if key in LAYOUT_KEYS or not key:
            raise GlmtoolError(f"{excerpt(key)} cannot be edited: the files' layout depends on it.")
        if key not in before and (key in remove or "." not in key):
            raise no_such_key(file, key, before)
    model.apply(dict.fromkeys(remove))
    model.apply({key: _typed(key, value, before.get(key)) for key, value in values.items()})
    if chat_template is not None:
        _replace_template(model, Path(chat_template))
    if add_stops:
        added = [find_token(model.vocab, token, "--add-stop") for token in add_stops]
        model.apply(model.stop_changes([*model.stored_stops, *added], reporter))
    changes = tuple(changes_between(before, model.header.metadata))
    _warn_of_new_faults(checker, files, model)
    if dry_run or not (changes or output is not None):
        return Edit(changes, ())
    written = rewrite(files, model.header.metadata, output, force=force, reporter=reporter)
    return Edit(changes, written)


def _replace_template(model: View, path: Path) -> None:
    source = read_template_file(path)
    if template := model.template_of(source):
        replace(template, origin=str(path)).text([{"role": "user", "content": "Hello"}])
    model.apply(model.template_changes({Keys.Tokenizer.CHAT_TEMPLATE: source}))


def _warn_of_new_faults(checker: Checker, files: Gguf, model: View) -> None:
    edited = replace(files, shards=[Shard(files.shards[0].file, model.header), *files.shards[1:]])
    if findings := checker.examine(edited).findings:
        known = {finding.id for finding in checker.examine(files).findings}
        for finding in (finding for finding in findings if finding.id not in known):
            checker.reporter.warning(f"The edit brings a fault, {finding.id}: {finding.evidence}")


def _typed(key: str, value: Any, old: Typed | None) -> Typed:
    kind, given = old and old.type, value
    is_list = bool(old and isinstance(old.value, list))
    if isinstance(value, str):
        name, colon, rest = value.partition(":")
        if colon and name.lower() in _TYPES:
            kind, value, old, is_list = _TYPES[name.lower()], rest, None, False
        elif kind is None and _TEXT_KEY.fullmatch(key):
            kind = _Type.STRING
        if kind != _Type.STRING or is_list:
            value = _parsed(value)
    items = list(value) if isinstance(value, list | tuple) else [value]
    kind = _usual_type(key, value, items) if kind is None else kind
    shaped = isinstance(value, list | tuple)
    if (old and is_list != shaped) or not all(_fits(item, kind) for item in items):
        wanted = f"a JSON list of {kind.name}" if is_list else f"a {kind.name}"
        raise GlmtoolError(
            f"{key} takes {wanted}, and {excerpt(given)} is not one. To give it another type, "
            "write KEY=TYPE:VALUE."
        )
    items = [float(item) for item in items] if kind in _FLOATS else items
    return Typed(kind, items if shaped else items[0])


def _parsed(text: str) -> Any:
    try:
        value = json.loads(text.lower() if text in ("True", "False") else text)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, bool | int | float | list) else text


def _usual_type(key: str, value: Any, items: list[Any]) -> GGUFValueType:
    kinds = set(map(type, items))
    if float in kinds or (kinds == {int} and key.endswith(_FLOAT_KEYS)):
        return _Type.FLOAT32
    if kinds == {int}:
        is_signed = isinstance(value, list | tuple) or value < 0 or ".sampling." in key
        return _Type.INT32 if is_signed else _Type.UINT32
    return _Type.BOOL if kinds == {bool} else _Type.STRING


def _fits(item: Any, kind: GGUFValueType) -> bool:
    if kind in (_Type.STRING, _Type.BOOL):
        return type(item) is (str if kind == _Type.STRING else bool)
    try:
        struct.pack(f"<{SCALAR_CODES[kind]}", item)
    except (struct.error, OverflowError):
        return False
    return type(item) is not bool and math.isfinite(item)
