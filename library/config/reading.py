"""Read the config file, and refuse a mistake in it with its line. docs/serve.md has the keys."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...markup.formats.known import named_format
from ...options.declare import call_with
from ...options.running import ModelSettings, ServerOptions
from ...report import GlmtoolError, InputError, UnsupportedError, excerpt, located, nearest
from ...storage.disk.places import config_folder
from ...storage.toml_file import TomlFile
from .keys import ConfigKey, entry_keys, normalised, server_keys, setting_keys

VERSION = 1
CONFIG_VARIABLE = "GLMTOOL_CONFIG"
_FOR_ONE_MODEL = ("draft_model", "mmproj", "lora", "lora_scaled")
# What a Modelfile calls the same thing, where the nearest key would be the wrong one.
_OLLAMAS = {
    "num-ctx": "ctx-size",
    "num-gpu": "gpu-layers",
    "from": "model",
    "adapter": "lora",
    "template": "chat-template-file",
}

Values = Mapping[str, Any]
"""Options by the names of their fields, as `call_with` takes them."""


@dataclass(frozen=True, kw_only=True)
class ConfiguredModel:
    """One [models.NAME] table."""

    name: str
    model: str
    """A path, or any other name that `chat` takes."""
    aliases: Sequence[str] = ()
    is_default: bool = False
    preloads: bool = False
    values: Values = field(default_factory=dict)
    """Its own options, over those at the top of the file."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.aliases

    def model_for(self, name: object) -> str:
        """Return the model to open for the name that led here. A model's own name stays."""
        return name if isinstance(name, str) and name and not self.is_called(name) else self.model

    def is_called(self, name: str) -> bool:
        """True for one of its names. A file of that name wins, as it does everywhere."""
        is_own = name.casefold() in map(str.casefold, self.names)
        return is_own and not os.path.isfile(name)  # noqa: PTH113 - it takes any text


@dataclass(frozen=True)
class UserConfig:
    """What a config file says."""

    values: Values = field(default_factory=dict)
    """The server's own options, and the defaults for every model."""
    models: Sequence[ConfiguredModel] = ()
    is_blank: bool = False
    """True for a file that has no key, and at most comments."""

    @property
    def default(self) -> ConfiguredModel | None:
        return next((model for model in self.models if model.is_default), None)

    def find(self, name: object) -> ConfiguredModel | None:
        """Return the table that has a name."""
        return next((m for m in self.models if isinstance(name, str) and m.is_called(name)), None)


def config_path() -> Path:
    """Return where the config file is when no flag names one."""
    chosen = os.environ.get(CONFIG_VARIABLE)
    return Path(chosen).expanduser() if chosen else config_folder() / "config.toml"


def read_config(path: Path | None = None) -> UserConfig:
    """Read and check a config file. Only the usual one may be absent."""
    if not (file := _opened(path)):
        return UserConfig()
    top = {normalised(key): key for key in file.document}
    if (version := file.document.get(top.get("version", ""), VERSION)) != VERSION:
        raise UnsupportedError(
            f"{file.place(top['version'])}: version is {excerpt(version)}.",
            f"This glmtool reads `version = {VERSION}`.",
        )
    own = [key for key in file.document if normalised(key) not in ("version", "models")]
    values = _read_table(file, (), own, server_keys() | setting_keys(), {})
    models = [top["models"]] if "models" in top else []
    found = [
        _read_model(file, (key, name), values) for key in models for name in _table(file, [key])
    ]
    _require_distinct(file, models, found)
    return UserConfig(values, found, is_blank=not file.document)


def configured_folders() -> list[Path]:
    """Return the folders that join the library. A mistake in another key does not matter here."""
    if not (file := _opened(None)):
        return []
    keys = [key for key in file.document if normalised(key) == "models-dir"]
    return _read_table(file, (), keys, server_keys(), {}).get("models_dirs", [])


def _opened(path: Path | None) -> TomlFile | None:
    is_named = path or os.environ.get(CONFIG_VARIABLE)
    path = (path or config_path()).absolute()
    return TomlFile(path) if is_named or os.path.exists(path) else None  # noqa: PTH110 - no errors


def _table(file: TomlFile, place: Sequence[str]) -> dict[str, Any]:
    table = file.document
    for key in place:
        table = table[key]
    if not isinstance(table, dict):
        raise InputError(
            f"{file.place(*place)}: {'.'.join(place)} must be a table.",
            "Begin each model with a line such as [models.glm].",
        )
    return table


def _read_model(file: TomlFile, place: tuple[str, str], defaults: Values) -> ConfiguredModel:
    if "\0" in place[1]:
        raise InputError(f"{file.path}: the name {excerpt(place[1])} has a NUL character.")
    keys = entry_keys() | setting_keys()
    values = _read_table(file, place, list(_table(file, place)), keys, defaults)
    own = {key.field: values.pop(key.field) for key in entry_keys().values() if key.field in values}
    named = {"name": place[1], "model": place[1], **own}
    return ConfiguredModel(**named, values={**defaults, **values})


def _read_table(
    file: TomlFile,
    place: Sequence[str],
    names: Sequence[str],
    keys: Mapping[str, ConfigKey],
    defaults: Values,
) -> dict[str, Any]:
    values, spelled = {}, {}
    for name in names:
        try:
            key, value = _read_key(file, place, name, keys)
            if key in values:
                raise InputError(f"{name} and {spelled[key]} set the same option.", "Keep one.")
        except GlmtoolError as error:
            with located(file.place(*place, name)):
                raise error from None
        values[key], spelled[key] = value, name
    if error := _fault({**defaults, **values}):
        blamed = [*place, *(spelled[key] for key in _needed_for_fault(values, defaults)[:1])]
        with located(file.place(*blamed) if blamed else file.path):
            raise error
    return values


def _read_key(
    file: TomlFile, place: Sequence[str], name: str, keys: Mapping[str, ConfigKey]
) -> tuple[str, Any]:
    value, plain = _table(file, place)[name], normalised(name)
    key = keys.get(plain)
    if not key or (not place and key.field in _FOR_ONE_MODEL):
        raise _wrong_key(place, name, value, keys)
    try:
        return key.field, key.read(value, file.path.parent)
    except ValueError as error:
        raise InputError(f"{name} {error}.") from None
    except (OSError, RuntimeError) as error:  # such as ~NAME of a user who does not exist
        raise InputError(f"{name} is not a path that can be used: {error}") from None


def _wrong_key(
    place: Sequence[str], name: str, value: Any, keys: Mapping[str, ConfigKey]
) -> InputError:
    if (plain := normalised(name)) in server_keys():
        return InputError(f"{name} is for the whole server.", "Move it above the first table.")
    if plain in entry_keys() | setting_keys() and not isinstance(value, dict):
        return InputError(f"{name} is for one model.", "Move it into a table [models.NAME].")
    if place and isinstance(value, dict) and name[:1].isdigit():
        remedy = f'A name with a dot needs quotes, as in [models."{place[1]}.{name}"].'
    elif place or not isinstance(value, dict):
        remedy = nearest(_OLLAMAS.get(plain, plain), [*keys, *["version"] * (not place)], 0.5)
    else:
        remedy = "A model's table is [models.NAME], and defaults stand above the first table."
    remedy = remedy or "The keys are the long flags of `glmtool serve`."
    return InputError(f"There is no key {excerpt(name)}.", remedy)


def _fault(values: Values) -> GlmtoolError | None:
    try:
        call_with(ServerOptions, values)
        named_format(call_with(ModelSettings, values).options.format)
    except GlmtoolError as error:
        return error
    return None


def _needed_for_fault(values: Values, defaults: Values) -> list[str]:
    """Return each field without which the others could be used."""
    rests = {name: {k: v for k, v in values.items() if k != name} for name in values}
    return [name for name, rest in rests.items() if not _fault({**defaults, **rest})]


def _require_distinct(
    file: TomlFile, place: Sequence[str], models: Sequence[ConfiguredModel]
) -> None:
    owners: dict[str | None, str] = {}
    for model in models:
        for name in (*map(str.casefold, model.names), *[None] * model.is_default):
            if (owner := owners.setdefault(name, model.name)) != model.name:
                both = "the default" if name is None else f"called {excerpt(name)}"
                cause = f"{model.name} and {owner} are both {both}."
                raise InputError(f"{file.place(*place, model.name)}: {cause}", "Change one.")
