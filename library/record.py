"""pulled.json: which file each name in the library means."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..report import DamagedError, InputError
from ..storage.disk.output import write_text
from ..storage.disk.places import cache_folder
from ..storage.json_text import parse_object
from ..storage.text import read_text
from .names import ModelName

VERSION = 2


@dataclass(frozen=True)
class Pin:
    """A name, and the file that it means."""

    name: ModelName
    file: str
    """Its path in the Hub's cache or in glmtool's, so that either may be moved."""
    checkpoint: str | None = None
    """The folder on this machine that it was converted from."""


@dataclass
class Record:
    """All that the two caches cannot tell. Both tables are by `ModelName.key`."""

    pins: dict[str, Pin] = field(default_factory=dict)
    chosen: dict[str, str] = field(default_factory=dict)
    """For a name without its label, the whole name that it stands for."""

    def pin(self, pin: Pin) -> None:
        self.pins[pin.name.key] = pin

    def forget(self, name: ModelName) -> None:
        self.pins.pop(name.key, None)
        if self.is_chosen(name):
            del self.chosen[name.bare.key]

    def choose(self, name: ModelName) -> None:
        self.chosen[name.bare.key] = str(name)

    def is_chosen(self, name: ModelName) -> bool:
        return name.is_spelled(self.chosen.get(name.bare.key, ""))


def record_path() -> Path:
    """Return the path of pulled.json."""
    return cache_folder() / "pulled.json"


def read_record() -> Record:
    """Read the record. Version 1 has only the choices."""
    if not os.path.lexists(path := record_path()):
        return Record()
    try:
        document = parse_object(read_text(path), path)
        if document["version"] not in (1, VERSION):
            raise ValueError
        record = Record(chosen={key: _text(name) for key, name in document["chosen"].items()})
        for entry in document.get("names", ()):
            name = ModelName(*(_text(entry[part]) for part in ModelName._fields))
            checkpoint = entry["checkpoint"]
            record.pin(Pin(name, _text(entry["file"]), checkpoint and _text(checkpoint)))
    except (InputError, AttributeError, KeyError, TypeError, ValueError):
        raise DamagedError(
            f"{path} is damaged, or is from a newer glmtool, so the library's names are unknown.",
            "Move it away, and the models are named afresh.",
        ) from None
    return record


def write_record(record: Record) -> None:
    """Write what `read_record` gave. It has shown that a file in the way is ours."""
    names = [
        {**pin.name._asdict(), "file": pin.file, "checkpoint": pin.checkpoint}
        for pin in record.pins.values()
    ]
    document = {"version": VERSION, "names": names, "chosen": record.chosen}
    write_text(record_path(), json.dumps(document, indent=2) + "\n", force=True)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value
