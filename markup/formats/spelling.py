"""Write calls in a format's own syntax, for a template that does not."""

from collections.abc import Sequence
from typing import Any

from ...storage.json_text import to_json
from ..schema.expected import spelled
from .syntax import FILLER, BareJson, Calls, Format, Literals, NamedJson, Tags

Function = dict[str, Any]
"""A call's name and arguments."""


EXAMPLE = {"name": "tool_name", "arguments": {"parameter_name": "value"}}


def examples(format: Format) -> tuple[str | None, str | None]:
    """Return a thought and a call as the model writes them, if the format has each."""
    call = spell_calls(format.calls, [EXAMPLE]) if format.calls else None
    if channels := format.channels:
        to = f"{channels.aside} {channels.recipient}{channels.namespace}{EXAMPLE['name']}"
        thought = "".join([*channels.header(channels.thought), "…", channels.end])
        return thought, "".join([*channels.header(to), to_json(EXAMPLE["arguments"])])
    marks = format.thought
    return marks and "".join([marks.open, marks.label, "…", marks.close]), call


def spell_calls(syntax: Calls, functions: Sequence[Function]) -> str:
    """Write calls as a model would in this syntax."""
    between = syntax.group.between if syntax.group else ("\n",)
    joint = _text((*syntax.closing, *between, *syntax.opening))
    calls = joint.join(_call(syntax, function) for function in functions)
    return _text(syntax.lead) + calls + _text(syntax.tail)


def _text(pieces: Sequence[str]) -> str:
    return "".join(pieces).replace(FILLER, "0")


def _call(syntax: Calls, function: Function) -> str:
    name, arguments = function["name"], function["arguments"]
    head = name + _text(syntax.middle)
    match syntax.arguments:
        case NamedJson(name_key=None):
            return to_json({name: arguments})
        case NamedJson() as named:
            return to_json({named.name_key: name, named.arguments_key: arguments})
        case BareJson():
            return head + to_json(arguments)
        case Tags() as tags:
            return head + "".join(_tagged(tags, key, value) for key, value in arguments.items())
        case Literals() as literals:
            return head + _bracketed(syntax, literals, arguments)


def _tagged(tags: Tags, key: str, value: Any) -> str:
    padded = tags.padding + spelled(value) + tags.padding
    return "".join([tags.key_open, key, _text(tags.key_close), padded, tags.value_close, *tags.gap])


def _bracketed(syntax: Calls, literals: Literals, arguments: dict[str, Any]) -> str:
    def literal(value: Any) -> str:
        match value:
            case str() if literals.quote:
                return literals.quote + value + literals.quote
            case dict() if literals.quote:
                return _bracketed(syntax, literals, value)
            case list() if literals.quote:
                return f"[{literals.comma.join(map(literal, value))}]"
            case _:  # chatglm3 writes Python, and OLMo writes JSON
                return to_json(value) if syntax.lead else repr(value)

    items = (key + literals.assign + literal(value) for key, value in arguments.items())
    return literals.brackets[0] + literals.comma.join(items) + literals.brackets[1]
