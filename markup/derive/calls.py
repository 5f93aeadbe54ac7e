"""Derive the markup of a call: how its arguments are coded, and what stands around it."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from ..formats.syntax import (
    FILLER,
    BareJson,
    Calls,
    Format,
    Group,
    Literals,
    NamedJson,
    Tags,
    solid,
)
from ..schema.expected import spelled
from .pieces import UnderivableError, common_end, common_start, cut, merged, pieces_of, trimmed
from .prose import after_thought
from .samples import SIMPLE_CALLS, Function, ReplySamples

_ID = re.compile(r"ProbeId\d+")


class _Found(NamedTuple):
    """One call in a rendered reply, from its name or its first brace to its arguments' end."""

    before: str
    middle: str
    arguments: BareJson | NamedJson | Tags | Literals
    after: str


def derived_calls(samples: ReplySamples, prose: Format) -> Calls:
    """Derive the syntax of calls from rendered ones. Raises UnderivableError if no table fits."""
    functions = samples.in_one_reply(SIMPLE_CALLS)
    if (sample := samples.calls(functions)) is None:
        raise UnderivableError
    text = after_thought(sample.reply, prose.thought).lstrip()
    for marker in prose.hidden:  # around the empty answer before the calls
        text = text.removeprefix(marker).lstrip()
    first = _find(text, functions[0])
    if len(functions) == 1:
        return _calls(first.before, first.middle, first, None, first.after)
    second = _find(first.after, functions[1], first.arguments)
    middle = merged(first.middle, second.middle)
    return _calls(first.before, middle, first, second.before, second.after)


def _calls(before: str, middle: str, first: _Found, between: str | None, after: str) -> Calls:
    """What also stands between two calls belongs to each call, and the rest to their group."""
    lead, inner, joint, tail = (
        pieces_of(_ID.sub(FILLER, text)) for text in (before, middle, between or "", after)
    )
    lead, tail = trimmed(lead, end=False), trimmed(tail, start=False)
    opening, closing, group = lead, tail, None
    if between is not None:
        opening = trimmed(common_end(lead, joint), end=False)
        joint = joint[: len(joint) - len(opening)]
        closing = trimmed(common_start(tail, joint), start=False)
        outer = (lead[: len(lead) - len(opening)], joint[len(closing) :], tail[len(closing) :])
        if any(map(solid, outer)):
            group = Group(opening=outer[0], between=outer[1], closing=outer[2])
    if lead[:1] == (FILLER,):
        raise UnderivableError
    return Calls(
        opening=opening, middle=inner, arguments=first.arguments, closing=closing, group=group
    )


def _find(text: str, function: Function, coding: object = None) -> _Found:
    """`coding` is how the call before this one was coded."""
    name, arguments = function
    if found := _named_json(text, function):
        return found
    first_key = next(iter(arguments))
    head, rest = cut(text, first_key)
    before, found_name, middle = head.rpartition(name)
    if not found_name:
        raise UnderivableError
    before, rest = before.replace(name, FILLER), middle + first_key + rest
    if (at := middle.rfind("{")) >= 0 and (parsed := _json_at(rest, at)):
        return _Found(before, middle[:at], BareJson(), rest[parsed[1] :])
    if middle.endswith("("):
        return _Found(before, middle[:-1], Literals(), cut(rest, ")")[1])
    tags = coding if isinstance(coding, Tags) else _tags(rest, arguments)
    after = cut(rest, *map(spelled, arguments.values()), tags.value_close)[-1]
    middle = middle.removesuffix(tags.key_open)
    return _Found(before, middle, tags, after.removeprefix("".join(tags.gap)))


def _named_json(text: str, function: Function) -> _Found | None:
    name, arguments = function
    for brace in reversed(list(re.finditer("{", text[: text.find(f'"{name}"') + 1]))):
        members, end = _json_at(text, brace.start()) or ({}, 0)
        if arguments_key := _key_of(members, arguments):
            name_key = _key_of(members, name)
            id_key = next((key for key in members if key not in (name_key, arguments_key)), None)
            coding = NamedJson(
                name_key=name_key,
                arguments_key=arguments_key if name_key else "arguments",
                id_key=id_key,
                id_comes_first=id_key == next(iter(members)),
            )
            return _Found(text[: brace.start()].replace(name, FILLER), "", coding, text[end:])
    return None


def _key_of(members: dict[str, Any], wanted: Any) -> str | None:
    return next((key for key, value in members.items() if value == wanted), None)


def _json_at(text: str, at: int) -> tuple[dict[str, Any], int] | None:
    with suppress(ValueError, RecursionError):
        return json.JSONDecoder().raw_decode(text, at)
    return None


def _tags(text: str, arguments: dict[str, Any]) -> Tags:
    """The markup after a string's key may differ from that after a number's, by naming the type."""
    probes = (spelled(part) for pair in arguments.items() for part in pair)
    _, of_string, joint, of_number, _ = cut(text, *probes)
    key_close, between = pieces_of(merged(of_string, of_number)), pieces_of(joint)
    padding = between[0] if between[:1] == key_close[-1:] and joint[:1].isspace() else ""
    markup = trimmed(between)
    if len(markup) < 2 or not solid(key_close[:1]):
        raise UnderivableError
    return Tags(
        key_open=markup[-1],
        key_close=key_close[:-1] if padding else key_close,
        value_close=markup[0],
        padding=padding,
        gap=markup[1:-1],
    )
