"""Check a public function's keywords, and sort them into groups of options."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from functools import wraps
from inspect import signature
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ParamSpec, TypeVar, Union, cast, get_args, get_origin

from ..report import OptionError, excerpt, nearest
from .declare import call_with, leaves
from .thinking import Thinking
from .wording import Wording

Keywords = ParamSpec("Keywords")
T = TypeVar("T")

# What other libraries call the same thing, where neither the keyword nor the flag is near.
_ELSEWHERE = {
    "n_ctx": "context",
    "num_ctx": "context",
    "model": "path",
    "model_path": "path",
    "response_format": "schema",
    "enable_thinking": "thinking",
}
_WORDS: dict[Any, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    Mapping: "a mapping",
    Sequence: "a list",
    Collection: "a list",
    tuple: "a pair",
    Callable: "a function",
}
_ACCEPTED: dict[Any, Any] = {
    bool: Integral,
    float: Real,
    Path: os.PathLike,
    tuple: list | tuple,
}


class KeywordError(OptionError, TypeError):
    """A keyword does not exist, or its value has the wrong type."""


def calls(
    implementation: Callable[..., T],
) -> Callable[[Callable[Keywords, T]], Callable[Keywords, T]]:
    """Give a public function its body: sort its keywords into the groups of `implementation`."""

    def decorate(public: Callable[Keywords, T]) -> Callable[Keywords, T]:
        names = list(signature(public).parameters)
        if unmatched := {each.name for each in leaves(implementation, names)} ^ set(names):
            raise TypeError(f"{public.__name__} and its options differ in {sorted(unmatched)}")
        body = wraps(public)(lambda **values: call_with(implementation, values))
        return checked(implementation)(cast(Callable[Keywords, T], body))

    return decorate


def checked(
    *sources: Callable[..., Any], hints: Mapping[str, str] | None = None
) -> Callable[[Callable[Keywords, T]], Callable[Keywords, T]]:
    """Refuse a function's wrong keywords, and have its messages name keywords and not flags.

    `sources` declare more flags, and `hints` has the remedy for a keyword that belongs elsewhere.
    """

    def decorate(function: Callable[Keywords, T]) -> Callable[Keywords, T]:
        declared, name = signature(function), function.__qualname__.removesuffix(".__init__")
        wording = Wording(declared.parameters, function, *sources)

        @wraps(function)
        def call(*arguments: Keywords.args, **keywords: Keywords.kwargs) -> T:
            require_known(name, keywords, wording, hints or {})
            (bound := declared.bind(*arguments, **keywords)).apply_defaults()
            values = {
                key: as_kind(key, value, declared.parameters[key].annotation)
                for key, value in bound.arguments.items()
            }
            if "reporter" in values:
                values["reporter"] = wording.reporter(values["reporter"])
            with wording.errors():
                return cast(Callable[..., T], function)(**values)

        vars(call)["wording"] = wording  # for the reference page
        return call

    return decorate


def require_known(
    function: str, given: Iterable[str], wording: Wording, hints: Mapping[str, str]
) -> None:
    """Refuse a keyword that a function lacks, and say which one was probably meant."""
    for name in given:
        if name not in wording.names:
            remedy = hints.get(name) or _meant_by(name, wording)
            raise KeywordError(f"{function}() has no keyword `{name}`.", remedy)


def as_kind(name: str, value: Any, kind: Any) -> Any:
    """Return a keyword's value if it is of its declared type, or can only mean one that is."""
    kinds = _members(kind)
    if Thinking in kinds and isinstance(value, bool | str):
        return Thinking(enabled=value) if isinstance(value, bool) else Thinking(effort=value)
    if int in kinds and float not in kinds and isinstance(value, float) and value.is_integer():
        return int(value)  # such as 14e9
    if value is None or _fits(value, kind):
        return value
    origins = (get_origin(each) or each for each in kinds if each is not NoneType)
    words = dict.fromkeys(_WORDS.get(each) or f"a {each.__name__}" for each in origins)
    shown = "" if name == "api_key" else f", and is {excerpt(value)}"  # errors end up in logs
    raise KeywordError(f"`{name}` must be {' or '.join(words)}{shown}.")


def _meant_by(name: str, wording: Wording) -> str:
    flag = f"--{name.replace('_', '-')}"
    in_group = (each for each in wording.keywords if each.field.name == name and each.group)
    if keyword := next(in_group, None) or wording.by_flag.get(flag):
        value = keyword.switched_by(flag) if keyword.is_switch and flag in keyword.flags else None
        return f"Use {keyword.spelled(value)}."
    if (other := _ELSEWHERE.get(name)) in wording.names:
        return f"Use `{other}`."
    return nearest(name, wording.names) or "docs/python-reference.md lists the keywords."


def _members(kind: Any) -> tuple[Any, ...]:
    if get_origin(kind) is Annotated:
        return _members(get_args(kind)[0])
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _fits(value: Any, kind: Any) -> bool:
    kinds = _members(kind)
    is_size = int in kinds and str in kinds  # it is read as text, so it may have a fraction
    return (is_size and isinstance(value, float)) or any(_is_a(value, each) for each in kinds)


def _is_a(value: Any, kind: Any) -> bool:
    origin = get_origin(kind) or kind
    if origin in (Sequence, Collection):
        (item,) = get_args(kind)
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            return _fits(value, item)  # one item stands for a list of it
        return not isinstance(value, Collection) or all(_fits(each, item) for each in value)
    if origin is int:
        return isinstance(value, Integral) and not isinstance(value, bool)
    if origin in _WORDS or origin is NoneType or is_dataclass(origin):
        return isinstance(value, _ACCEPTED.get(origin, origin))
    return True  # such as a reporter, which may be of any class that has the methods
