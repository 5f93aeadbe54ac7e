"""How each model of a release was asked for and gated, which its GGUF does not say.

The record is a hidden file, and not the manifest, so that it outlasts a run that fails.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..audit.rules.folder import MANIFEST
from ..audit.verification.outcome import FLAWS, StepResult
from ..convert import OutputFile
from ..options.release import Limits, ReleaseOptions, is_name_of
from ..storage.gguf.names import model_stem
from ..storage.resume import OPTIONS, record_of
from ..storage.text import read_text
from ..storage.validation import require_version
from .folder import ReleaseFolder

RECORDS = ".glmtool-release.json"
VERSION = 1

Request = dict[str, Any]
"""The options that decide a model's bytes, by the words that a message has for them."""


class Allowance(NamedTuple):
    """What the gate lets one model get away with."""

    max_kl: float | None
    overruled: list[str]


class OutputRecord(NamedTuple):
    """What is known of one model. One that an earlier glmtool made has no request."""

    request: Request | None
    allowance: Allowance
    flaws: tuple[StepResult, ...] = ()
    """What the gate last found wanting. It still holds if a later run skips those steps."""


Records = Mapping[str, OutputRecord]
"""By `stem_of` each model."""


def stem_of(file: OutputFile) -> str:
    """Return a model's file name, without its shard's number."""
    return model_stem(file.path.name)


def allowance_of(name: str, options: ReleaseOptions, earlier: OutputRecord | None) -> Allowance:
    """Return the command's gate for a model, or its `earlier` one unless the gate names it."""
    overruled = options.steps.overruled_for(name)
    is_named = any(is_name_of(each, name) for each in options.limits.max_kl_for or ()) or any(
        each == name.lower() for each, _ in options.steps.overruled
    )
    if is_named or not earlier:
        return Allowance(options.limits.of(name), sorted(overruled))
    return Allowance(earlier.allowance.max_kl, sorted({*overruled, *earlier.allowance.overruled}))


def read_records(folder: ReleaseFolder) -> Records:
    """Return the records of the models that are still here. Under --force, none counts."""
    if folder.force:
        return {}
    records = _from_manifest(folder)
    if document := _read_document(folder):
        for name, each in document["models"].items():
            if each["identity"] == _identity(folder.path / name):
                allowance = Allowance(each["max_kl"], each["overruled"])
                described = records.get(stem := model_stem(name))
                flaws = described.flaws if described else _flaws(each.get("flaws", ()))
                records[stem] = OutputRecord(each["request"], allowance, flaws)
    present = {model_stem(path.name) for path in folder.path.glob("*.gguf")}
    return {stem: record for stem, record in records.items() if stem in present}


def last_card_template(folder: ReleaseFolder) -> str | None:
    """Return the template that the last run had, so that the publisher's words stay on the card."""
    return _read_document(folder).get("card_template")


def write_records(folder: ReleaseFolder, records: Records, card_template: str | None) -> None:
    """Save the records of models that have been written."""
    models = {
        f"{stem}.gguf": {
            "identity": _identity(folder.path / f"{stem}.gguf"),
            "request": record.request,
            **record.allowance._asdict(),
            "flaws": [vars(step) for step in record.flaws],
        }
        for stem, record in sorted(records.items())
    }
    document = {"version": VERSION, "models": models, "card_template": card_template}
    folder.write(RECORDS, json.dumps(document).encode() + b"\n")


def _read_document(folder: ReleaseFolder) -> dict[str, Any]:
    if folder.force or not folder.ledger.owns(path := folder.path / RECORDS):
        return {}
    document = json.loads(read_text(path))
    require_version(document["version"], VERSION, path)
    return document


def _identity(path: Path) -> str | None:
    """A record is void once another command has made the file again."""
    return (record_of(path).heading() or {}).get(OPTIONS)


def _from_manifest(folder: ReleaseFolder) -> dict[str, OutputRecord]:
    """A release from before these records has only its last run's limits, and the verdicts."""
    if not folder.ledger.owns(path := folder.path / MANIFEST):
        return {}
    manifest, records = json.loads(read_text(path)), {}
    options = manifest.get("options", {})
    limits = Limits(max_kl=options.get("max_kl"), max_kl_for=options.get("max_kl_for"))
    for model in manifest["models"]:
        flaws = _flaws(model.get("steps", ()))
        overruled = [step.name for step in flaws if step.verdict == "overruled"]
        allowance = Allowance(limits.of(model["name"]), overruled)
        records[model_stem(model["files"][0])] = OutputRecord(None, allowance, flaws)
    return records


def _flaws(steps: Iterable[dict[str, Any]]) -> tuple[StepResult, ...]:
    return tuple(
        StepResult(step["name"], step["verdict"], step["detail"])
        for step in steps
        if step.get("verdict") in FLAWS
    )
