"""Build the grammar of a tool's arguments, for each syntax in which models write them."""

import re
from collections.abc import Sequence

from ...storage.json_text import to_json
from ..syntax import BareJson, Literals, NamedJson, Tags
from .raw_strings import raw_string
from .rules import NOTHING, Pattern, Rules, escape
from .shapes import Schema, UnsupportedSchemaError, branches, members, refuse, standalone

_KEY = r"[^<>\s=:,(){}'\x22]{1,128}"  # one that every coding can write without quotes
_SAYS_NOTHING = {"type", "title", "description", "$schema"}


def arguments_rule(
    rules: Rules, coding: BareJson | NamedJson | Tags | Literals, parameters: Schema
) -> str:
    stated = {key for key, value in parameters.items() if value not in ({}, [])}
    if stated <= _SAYS_NOTHING and "additionalProperties" not in parameters:
        # Left open, a tool with no parameters would invite the model to make some up.
        parameters = {"additionalProperties": False}
    if isinstance(coding, BareJson | NamedJson):
        return rules.json({"type": "object", **parameters})
    objects = [branch for branch in branches(parameters, parameters) if branch["type"] == "object"]
    if not objects:
        raise UnsupportedSchemaError("it does not describe an object")
    return rules.either(*map(_Writer(rules, coding, parameters).arguments, objects))


class _Writer:
    """Writes the rules for arguments that are tags or literals, and not JSON."""

    def __init__(self, rules: Rules, coding: Tags | Literals, root: Schema) -> None:
        self._rules, self._coding, self._root = rules, coding, root
        self._values: dict[str, str] = {}

    def arguments(self, schema: Schema) -> str:
        rules, coding = self._rules, self._coding
        is_tags = isinstance(coding, Tags)
        listed = members(schema)
        if not is_tags and coding.quote:  # Gemma's template sorts them, so its model does
            listed.sort(key=lambda member: member.key.lower())
        comma = NOTHING if is_tags else rules.markup(coding.comma)
        values = schema.get("additionalProperties", True)
        if not listed and values is not False:  # only then may the model make up keys
            item = rules.either(self._member(Pattern(_KEY), values))
            items = f"({item} ({comma} {item})*)?"
        else:
            usable = [m for m in listed if branches(m.schema, self._root)]
            bodies = [(self._member(m.key, m.schema), m.required) for m in usable]
            items = self._in_order(bodies, comma)
        if is_tags:
            return items
        return f"{rules.markup(coding.brackets[0])} {items} {rules.markup(coding.brackets[1])}"

    def _in_order(self, items: Sequence[tuple[str, bool]], comma: str) -> str:
        """Match each required item and any of the optional ones, in order, with commas between."""
        first = rest = NOTHING
        for body, required in reversed(items):
            item = self._rules.either(body)
            first = self._rules.either(f"{item} {rest}", *([] if required else [first]))
            rest = self._rules.either(f"({comma} {item}){'' if required else '?'} {rest}")
        return first

    def _member(self, key: str, schema: object) -> str:
        rules, coding = self._rules, self._coding
        if isinstance(coding, Tags):
            if not isinstance(key, Pattern) and re.search(r"[<>\n]", key):
                raise UnsupportedSchemaError(f"the key {key!r} cannot stand between tags")
            opening = rules.markup(coding.key_open, key, *coding.key_close, coding.padding)
            choices = branches(schema, self._root)
            values = [self._tagged(choice, choices, coding) for choice in choices]
            return f"{opening} {rules.either(*values)} {rules.markup(*coding.gap)}"
        value = self._quoted(schema) if coding.quote else self._json(schema)
        if isinstance(key, Pattern) or re.fullmatch(_KEY, key):
            return f"{rules.markup(key, coding.assign)} {value}"
        quoted = (coding.quote, key, coding.quote) if coding.quote else (to_json(key),)
        return f"{rules.markup(*quoted, coding.assign)} {value}"

    def _json(self, schema: object) -> str:
        return self._rules.json(standalone(schema, self._root))

    def _tagged(self, schema: Schema, choices: list[Schema], tags: Tags) -> str:
        """Match a value and its closing tag."""
        rules = self._rules
        if schema["type"] != "string":
            return f"{self._json(schema)} {rules.markup(tags.padding, tags.value_close)}"
        text = raw_string(schema, other_types={choice["type"] for choice in choices})
        padded = f"({text}) /{escape(tags.padding)}/" if tags.padding else text
        without = [tags.value_close, *([] if tags.key_open in rules.tokens else [tags.key_open])]
        return rules.text_until(tags.value_close, without, matching=f"({padded})")

    def _quoted(self, schema: object) -> str:
        """Match a value whose strings, at any depth, stand between quote markers."""
        key = repr(schema)
        if key not in self._values:
            self._values[key] = name = self._rules.declare()
            self._rules.define(name, *map(self._quoted_branch, branches(schema, self._root)))
        return self._values[key]

    def _quoted_branch(self, schema: Schema) -> str:
        rules, coding = self._rules, self._coding
        assert isinstance(coding, Literals) and coding.quote
        match schema["type"]:
            case "string":
                text = rules.text_until(coding.quote, [coding.quote], matching=raw_string(schema))
                return f"{rules.markup(coding.quote)} {text}"
            case "object":
                return self.arguments(schema)
            case "array":
                refuse(schema, "prefixItems", "enum")
                least, most = int(schema.get("minItems", 0)), schema.get("maxItems")
                if most == 0 or schema.get("items") is False:
                    return rules.markup("[]")
                item = self._quoted(schema.get("items", True))
                count = f"{{{max(least - 1, 0)},{'' if most is None else int(most) - 1}}}"
                others = "" if most == 1 else f"({rules.markup(coding.comma)} {item}){count}"
                return f'"[" ({item} {others}){"" if least else "?"} "]"'
            case _:
                return self._json(schema)
