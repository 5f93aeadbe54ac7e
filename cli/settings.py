"""The settings that /set shows and changes in the middle of a conversation."""

from collections.abc import Callable
from dataclasses import replace
from inspect import signature
from typing import Any, NamedTuple, cast

from ..chat.request import ReplyKeywords, Request
from ..options.checks import negative_is_none
from ..options.declare import unwrap
from ..options.sampling import RANGES, Sampling
from ..report import OptionError, excerpt, nearest


class _Setting(NamedTuple):
    """A field of a reply's keywords, or of one of the groups among them."""

    group: str | None
    field: str
    parse: Callable[[str], Any]


def _switch(text: str) -> bool:
    return ("off", "on").index(text.lower()) == 1


def _limit(text: str) -> int | None:
    return negative_is_none(int(text))


def _sampling_settings() -> dict[str, _Setting]:
    """Return the numeric sampling settings, each under the name of its first long flag."""
    settings = {}
    for parameter in signature(Sampling).parameters.values():
        kind, flag = unwrap(parameter)
        assert flag
        name = next(word for word in flag.usage.split() if word.startswith("--"))
        if parameter.name in RANGES:
            parse = int if kind == int | None else float
            settings[name[2:]] = _Setting("sampling", parameter.name, parse)
    return settings


SETTINGS = {
    **_sampling_settings(),
    "loop-guard": _Setting("sampling", "loop_guard", _switch),
    "max-tokens": _Setting(None, "max_tokens", _limit),
    "think": _Setting("thinking", "enabled", _switch),
    "reasoning-effort": _Setting("thinking", "effort", str),
    "thinking-budget": _Setting("thinking", "budget", _limit),
}
_OTHER_NAMES = {"temperature": "temp", "n": "max-tokens"}
_EXPECTED = {_switch: "on or off", float: "a number"}


def with_setting(options: ReplyKeywords, name: str, text: str) -> ReplyKeywords:
    """Change one setting. The text `default` gives the choice back to the model."""
    name = name.lower().lstrip("-").replace("_", "-")
    if not (setting := SETTINGS.get(_OTHER_NAMES.get(name, name))):
        hint = nearest(name, SETTINGS) or "/set alone lists them."
        raise OptionError(f"There is no setting {excerpt(name)}.", hint)
    try:
        value = None if text.lower() == "default" else setting.parse(text)
    except ValueError:
        expected = _EXPECTED.get(setting.parse, "a whole number")
        raise OptionError(f"{name} takes {expected}, and got {excerpt(text)}.") from None
    changed: dict[str, Any] = dict(options)
    if setting.group:
        changed[setting.group] = replace(changed[setting.group], **{setting.field: value})
    else:
        changed[setting.field] = value
    Request(**changed)
    return cast(ReplyKeywords, changed)


def described(options: ReplyKeywords) -> list[list[str]]:
    """Return each setting's name and value, as rows of a table."""
    given: dict[str, Any] = dict(options)
    rows = []
    for name, (group, field, _) in SETTINGS.items():
        value = getattr(given[group], field) if group else given[field]
        shown = ("off", "on")[value] if isinstance(value, bool) else str(value)
        rows.append([name, "default" if value is None else shown])
    return rows
