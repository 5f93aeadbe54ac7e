"""The verb `edit`."""

import json
import math
import re
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gguf import GGUFValueType as ValueType
from gguf import Keys

from ..eog.rules import find_token
from ..eog.slots import stop_changes, stored_stops
from ..library.resolve import fetch_to_rewrite
from ..markup.templates.files import read_template_file
from ..model.given_keys import own_key, with_own_keys
from ..model.inferred import settings_to_keep
from ..model.model_file import ModelFile
from ..options.audit import EditOptions, RuleOptions
from ..options.declare import input_paths
from ..options.output import RewriteOptions
from ..report import OptionError, Reporter, excerpt
from ..storage.gguf.header import SCALAR_CODES, Typed
from ..storage.gguf.names import LAYOUT_KEYS
from ..storage.gguf.reader import damaged
from .checking import Checker
from .findings import Finding
from .inspection import no_such_key, open_described
from .rewriting import rewrite
from .values import Change, changes_between

_FLOATS = (ValueType.FLOAT32, ValueType.FLOAT64)
# The names of types: GGUF's own, and those of llama.cpp's --override-kv.
_TYPES = {kind.name.lower(): kind for kind in ValueType if kind != ValueType.ARRAY}
_TYPES |= {"int": ValueType.UINT32, "float": ValueType.FLOAT32, "str": ValueType.STRING}
# People type these keys' values as integers, and llama.cpp takes only floats.
_FLOAT_KEYS = ("freq_base", "epsilon", "factor", "_scale", ".temp", "_p", "penalty_repeat")
_TEXT_KEY = re.compile(
    r"general\.(?!sampling\.|.*(count|tags|languages|datasets|file_type|quantization_version)$).*"
)


@dataclass(frozen=True)
class Edit:
    """The result of `edit`: the keys that changed, and the files that were written."""

    changes: tuple[Change, ...]
    written: tuple[Path, ...]
    dry_run: bool = False


def edit_file(
    file: str | Path, destination: RewriteOptions, edits: EditOptions, reporter: Reporter
) -> Edit:
    """Run `edit`: change a GGUF's metadata, check the result, and write it."""
    model = open_described(fetch_to_rewrite(file, destination, reporter), None, reporter)
    for shard in model.shards:
        if reason := shard.header.displacement:
            raise damaged(shard.file, reason)
    unedited, before = ModelFile(model.shards, model.gap), model.header.metadata
    values = with_own_keys(model, edits.values or {})
    remove = [key if key in before else own_key(model, key) for key in edits.remove]
    for key in (*values, *remove):
        if key in LAYOUT_KEYS or not key:
            raise OptionError(f"{excerpt(key)} cannot be edited: the files' layout depends on it.")
        if key not in before and (key in remove or "." not in key):
            raise no_such_key(file, key, before)
    model.apply(dict.fromkeys(remove))
    model.apply({key: _typed(key, value, before.get(key)) for key, value in values.items()})
    if edits.chat_template:
        _replace_template(model, edits.chat_template)
    if edits.add_stops:
        added = [find_token(model.vocab, token, "--add-stop") for token in edits.add_stops]
        stops = [*stored_stops(model.header, model.vocab), *added]
        model.apply(stop_changes(stops, model.vocab, model.templates.values(), reporter))
    for inferred, value in settings_to_keep(unedited.respelled(), model.respelled()).items():
        model.apply({(key := own_key(model, inferred)): value})
        reporter.notice(f"{key} is written too, since llama.cpp inferred it from an edited key.")
    changes = tuple(changes_between(before, model.header.metadata))
    spares_original = destination.dry_run or not destination.in_place
    for finding in _new_findings(Checker(RuleOptions(), reporter), model, unedited):
        cause = f"The edit brings a fault, {finding.id}: {finding.evidence}"
        if finding.severity == "error" and not (spares_original or destination.force):
            raise OptionError(cause, "Write a copy with -o, or pass --force.")
        reporter.warning(cause)
    if destination.dry_run or not (changes or destination.output is not None):
        return Edit(changes, (), destination.dry_run)
    written = rewrite(
        model, model.header.metadata, destination, reporter, also_read=input_paths(edits)
    )
    return Edit(changes, written)


def _replace_template(model: ModelFile, path: Path) -> None:
    source = read_template_file(path)
    if template := model.template_of(source):
        replace(template, origin=str(path)).text([{"role": "user", "content": "Hello"}])
    model.apply(model.template_changes({Keys.Tokenizer.CHAT_TEMPLATE: source}))


def _new_findings(checker: Checker, model: ModelFile, unedited: ModelFile) -> list[Finding]:
    if not (findings := checker.examine(model).findings):
        return []
    known = {finding.id for finding in checker.examine(unedited).findings}
    return [finding for finding in findings if finding.id not in known]


def _typed(key: str, value: Any, old: Typed | None) -> Typed:
    kind, given = old and old.type, value
    is_list = bool(old and isinstance(old.value, list))
    if isinstance(value, str):
        name, colon, rest = value.partition(":")
        if colon and name.lower() in _TYPES:
            kind, value, old, is_list = _TYPES[name.lower()], rest, None, False
        elif kind is None and _TEXT_KEY.fullmatch(key):
            kind = ValueType.STRING
        if kind != ValueType.STRING or is_list:
            value = _parsed(value)
    items = list(value) if isinstance(value, list | tuple) else [value]
    kind = _usual_type(key, value, items) if kind is None else kind
    shaped = isinstance(value, list | tuple)
    if (old and is_list != shaped) or not all(_fits(item, kind) for item in items):
        wanted = f"a JSON list of {kind.name}" if is_list else f"a {kind.name}"
        raise OptionError(
            f"{key} takes {wanted}, and {excerpt(given)} is not one.",
            "To give it another type, write KEY=TYPE:VALUE.",
        )
    items = [float(item) for item in items] if kind in _FLOATS else items
    return Typed(kind, items if shaped else items[0])


def _parsed(text: str) -> Any:
    try:
        value = json.loads(text.lower() if text in ("True", "False") else text)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, bool | int | float | list) else text


def _usual_type(key: str, value: Any, items: list[Any]) -> ValueType:
    kinds = set(map(type, items))
    if float in kinds or (kinds == {int} and key.endswith(_FLOAT_KEYS)):
        return ValueType.FLOAT32
    if kinds == {int}:
        is_signed = isinstance(value, list | tuple) or value < 0 or ".sampling." in key
        return ValueType.INT32 if is_signed else ValueType.UINT32
    return ValueType.BOOL if kinds == {bool} else ValueType.STRING


def _fits(item: Any, kind: ValueType) -> bool:
    if kind in (ValueType.STRING, ValueType.BOOL):
        return type(item) is (str if kind == ValueType.STRING else bool)
    try:
        struct.pack(f"<{SCALAR_CODES[kind]}", item)
    except (struct.error, OverflowError):
        return False
    return type(item) is not bool and math.isfinite(item)
