"""Write a call in a format's own syntax, for a template that does not."""

from collections.abc import Sequence
from typing import Any

from ..storage.json_text import to_json
from .syntax import BareJson, Calls, Literals, NamedJson, Tags

Function = dict[str, Any]
"""A call's name and arguments."""


def spell_calls(syntax: Calls, functions: Sequence[Function]) -> str:
    opening, closing = "".join(syntax.opening), "".join(syntax.closing)
    between = "\n" if syntax.share_markers else f"{closing}\n{opening}"
    return opening + between.join(_call(syntax, function) for function in functions) + closing


def _call(syntax: Calls, function: Function) -> str:
    head, arguments = function["name"] + "".join(syntax.middle), function["arguments"]
    match syntax.arguments:
        case NamedJson():
            return to_json(function)
        case BareJson():
            return head + to_json(arguments)
        case Tags() as tags:
            return head + "".join(_tagged(tags, key, value) for key, value in arguments.items())
        case Literals() as literals:
            return head + _bracketed(syntax, literals, arguments)


def _tagged(tags: Tags, key: str, value: Any) -> str:
    text = value if isinstance(value, str) else to_json(value)
    padded = tags.padding + text + tags.padding
    return "".join([tags.key_open, key, *tags.key_close, padded, tags.value_close, *tags.gap])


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
                return to_json(value) if syntax.opening else repr(value)

    items = (key + literals.assign + literal(value) for key, value in arguments.items())
    return literals.brackets[0] + literals.comma.join(items) + literals.brackets[1]
