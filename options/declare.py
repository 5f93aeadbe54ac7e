"""How a field becomes a flag, and how flat values become groups of options."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from inspect import Parameter, signature
from pathlib import Path
from types import NoneType
from typing import (
    Annotated,
    Any,
    NamedTuple,
    TypeVar,
    cast,
    dataclass_transform,
    get_args,
    get_origin,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Flag:
    """How a field is typed on the command line.

    `usage` is the flag's names and then its value, as in "-o --outfile PATH". With no value it is
    a switch, which gives the opposite of the field's default. With no name it is an argument.
    A field that can hold a `Path` is an input, which no output may replace, unless it `writes`.
    """

    usage: str
    help: str
    repeats: bool = False
    parse: Callable[[Any], Any] | None = None
    """Turns what was typed into the field's value."""
    typed_default: Any = None
    """What is typed by default, where `parse` makes that differ from the field's default."""
    environment: str | None = None
    writes: bool = False


def option(usage: str, help: str, *, default: T = None, **more: Any) -> T:
    """Declare a field of an `option_group` that takes a value. `more` goes to its `Flag`."""
    return cast(T, _Declared(Flag(usage, help, **more), default))


def repeated(usage: str, help: str, *, default: Any = (), **more: Any) -> Any:
    """Declare a field whose flag may be given several times."""
    return option(usage, help, default=default, repeats=True, **more)


def switch(usage: str, help: str, *, default: bool = False) -> bool:
    """Declare a field whose flag takes no value, and gives the opposite of its default."""
    return option(usage, help, default=default)


class _Declared(NamedTuple):
    flag: Flag
    default: Any


@dataclass_transform(frozen_default=True, kw_only_default=True)
def option_group(group: type[T]) -> type[T]:
    """Make a class a frozen dataclass of keywords.

    A field `name: kind = option(...)` becomes `name: Annotated[kind, Flag(...)] = default`. That
    longer form is for a required field, a verb's own parameter, and a flag that groups share.
    """
    for name, kind in group.__annotations__.items():
        if isinstance(declared := vars(group).get(name), _Declared):
            group.__annotations__[name] = Annotated[kind, declared.flag]
            setattr(group, name, declared.default)
    return dataclass(frozen=True, kw_only=True)(group)


def unwrap(parameter: Parameter) -> tuple[Any, Flag | None]:
    """Return the parameter's plain type, and its flag if it has one."""
    is_annotated = get_origin(parameter.annotation) is Annotated
    return get_args(parameter.annotation) if is_annotated else (parameter.annotation, None)


def leaves(target: Callable[..., Any], whole: Sequence[str] = ()) -> Iterator[Parameter]:
    """The parameters of a function or a group. A group among them gives its fields instead."""
    for parameter in signature(target).parameters.values():
        is_group = is_dataclass(unwrap(parameter)[0]) and parameter.name not in whole
        yield from leaves(parameter.annotation, whole) if is_group else [parameter]


def typed_as(kind: Any) -> type:
    """Return the type of a flag's value: a number, or else text for the option's group to read."""
    return next((number for number in (int, float) if kind in (number, number | None)), str)


def is_input(parameter: Parameter) -> bool:
    """True if a field may name a file that its verb reads."""
    kind, flag = unwrap(parameter)
    return flag is not None and not flag.writes and _admits_path(kind)


def input_paths(group: Any) -> Iterator[Path]:
    """The files that a group's options name for the verb to read, in the groups inside it too."""
    for name, parameter in signature(type(group)).parameters.items():
        if is_dataclass(value := getattr(group, name)):
            yield from input_paths(value)
        elif value and is_input(parameter):
            named = [value] if isinstance(value, str | Path) else value
            paths = (Path(each).expanduser() for each in named if isinstance(each, str | Path))
            yield from (path for path in paths if os.access(path, os.F_OK) and not path.is_dir())


def _admits_path(kind: Any) -> bool:
    return kind is Path or any(map(_admits_path, get_args(kind)))


def call_with(target: Callable[..., T], values: Mapping[str, Any]) -> T:
    """Call a function or a group, and build each group that it takes from `values`."""
    arguments = {}
    for name, parameter in signature(target).parameters.items():
        kind, value = unwrap(parameter)[0], values.get(name)
        if value is not None:
            arguments[name] = _as_declared(kind, value)
        elif is_dataclass(kind):
            arguments[name] = call_with(parameter.annotation, values)
        elif name in values and NoneType in get_args(kind):
            arguments[name] = None
    return target(**arguments)


def changed_values(*groups: Any) -> dict[str, Any]:
    """Return the fields that differ from their defaults, as `call_with` takes them."""
    values = {}
    for group in groups:
        for each in fields(group):
            if is_dataclass(value := getattr(group, each.name)):
                values |= changed_values(value)
            elif value != each.default:
                values[each.name] = value
    return values


def _as_declared(kind: Any, value: Any) -> Any:
    if kind in (Path, Path | None):
        return Path(value).expanduser()
    if get_origin(kind) is Sequence:
        items = [value] if isinstance(value, str | int | Path) else value
        return tuple(_as_declared(get_args(kind)[0], item) for item in items)
    return value
