"""The keys of the config file, which are the long flags of `serve`, and their values."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from inspect import Parameter
from pathlib import Path
from typing import Any, NamedTuple

from ...markup.templates.files import read_template_file
from ...options.declare import Flag, is_input, leaves, typed_as, unwrap
from ...options.running import ModelSettings, ServerOptions
from ...report import InputError, excerpt
from ...storage.json_text import parse_object, require_plain

_TAKE_NUMBERS_TOO = ("keep_alive", "cache_size")
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


class ConfigKey(NamedTuple):
    """The field that a key sets, and how its value is read."""

    field: str
    read: Callable[[Any, Path], Any]
    """Takes the value, and the folder that a relative path is in. Raises ValueError."""


def normalised(key: str) -> str:
    """Spell a key as its flag is spelled, without the dashes before it."""
    return key.lower().replace("_", "-").removeprefix("--")


@cache
def setting_keys() -> dict[str, ConfigKey]:
    """Return the keys that a model may have for itself, and the top of the file for every model."""
    return {
        **dict(_keys_of(ModelSettings)),
        "chat-template-file": ConfigKey("template", _template),
        "chat-template-kwargs": ConfigKey("template_arguments", _template_arguments),
    }


@cache
def server_keys() -> dict[str, ConfigKey]:
    """Return the keys that only the top of the file may have."""
    return {name: key for name, key in _keys_of(ServerOptions) if name != "alias"}


@cache
def entry_keys() -> dict[str, ConfigKey]:
    """Return the keys that only a model's table may have."""
    return {
        "model": ConfigKey("model", lambda value, folder: _located(_of_kind(value, str), folder)),
        "alias": ConfigKey("aliases", lambda value, _: _texts(value)),
        "default": ConfigKey("is_default", lambda value, _: _of_kind(value, bool)),
        "preload": ConfigKey("preloads", lambda value, _: _of_kind(value, bool)),
    }


def _keys_of(group: type) -> Iterator[tuple[str, ConfigKey]]:
    for field in leaves(group):
        if not (flag := unwrap(field)[1]):
            continue
        is_switch = flag.usage.split()[-1].startswith("-")
        for name in flag.usage.replace("/", " ").split():
            if name.startswith("--"):
                is_off = name.startswith("--no-") and field.default is not False
                read = partial(_switch, is_off) if is_switch else partial(_value, field, flag)
                yield name.removeprefix("--"), ConfigKey(field.name, read)


def _switch(is_off: bool, value: Any, _: Path) -> bool:
    return _of_kind(value, bool) != is_off


def _value(field: Parameter, flag: Flag, value: Any, folder: Path) -> Any:
    """Take what would be typed after the flag, or TOML's own way to say the same."""
    kind = unwrap(field)[0]
    if field.name == "api_key" and not isinstance(value, str):  # an error must not show a secret
        raise ValueError(f"must be {_WORDS[str]}")
    if flag.repeats:
        value = _texts(value)
    elif field.name == "flash_attention" and isinstance(value, bool):
        value = "on" if value else "off"
    elif field.name == "tensor_split" and isinstance(value, list):
        value = ",".join(map(str, value))
    elif not (field.name in _TAKE_NUMBERS_TOO and type(value) in (int, float)):
        value = _of_kind(value, typed_as(kind))
    if flag.writes or field.name == "models_dirs":
        paths = [folder / Path(each).expanduser() for each in _texts(value)]
        return paths if flag.repeats else paths[0]
    if is_input(field):
        return (
            [_located(each, folder) for each in value] if flag.repeats else _located(value, folder)
        )
    return flag.parse(value) if flag.parse else value


def _located(name: str, folder: Path) -> str:
    """Make a path absolute, and leave the name of a model alone. Either may have a `:` part."""
    path = Path(name.partition(":")[0]).expanduser()
    is_file = path.suffix.lower() == ".gguf" and not name.startswith(("hf.co/", "huggingface.co/"))
    is_path = (
        is_file or name.startswith((".", "/", "~")) or (path.name and (folder / path).exists())
    )
    return str(folder / Path(name).expanduser()) if is_path else name


def _template(value: Any, folder: Path) -> str:
    return read_template_file(folder / Path(_of_kind(value, str)).expanduser())


def _template_arguments(value: Any, _: Path) -> dict[str, Any]:
    if not isinstance(value, dict):
        return parse_object(_of_kind(value, str), "chat-template-kwargs", strict=True)
    try:
        require_plain(value)
    except ValueError as error:
        raise InputError(f"chat-template-kwargs cannot be used: {error}.") from None
    return value


def _texts(value: Any) -> list[str]:
    return [_of_kind(each, str) for each in (value if isinstance(value, list) else [value])]


def _of_kind(value: Any, kind: type) -> Any:
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise ValueError(f"must be {_WORDS[kind]}, and is {excerpt(value)}")
    if kind is str and "\0" in value:
        raise ValueError("has a NUL character")
    return kind(value)
