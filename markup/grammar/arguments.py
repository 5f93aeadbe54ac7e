"""Build the grammar of a tool's arguments, for each syntax in which models write them."""

import re

from ...storage.json_text import to_json
from ..formats.syntax import BareJson, Literals, NamedJson, Tags
from .raw_strings import raw_string
from .rules import JSON_SPACE, NOTHING, Pattern, Rules, escape, literal
from .shapes import Schema, UnsupportedSchemaError, branches, members, standalone

Coding = BareJson | NamedJson | Tags | Literals

_KEY = r"[^<>\s=:,(){}'\x22]{1,128}"  # one that every coding can write without quotes
_SAYS_NOTHING = {"type", "title", "description", "$schema"}
# Only llguidance's own rules for JSON enforce these.
_OBJECT_KEYWORDS = ("patternProperties", "minProperties", "maxProperties", "enum")
_ARRAY_KEYWORDS = ("prefixItems", "enum")
_SPACE = Pattern(f"{JSON_SPACE}?")


def arguments_rule(rules: Rules, coding: Coding, parameters: Schema, *, is_strict: bool) -> str:
    """Add the rule for a tool's arguments, and return its term.

    Unless `is_strict`, what cannot be enforced in this coding is ignored.
    """
    stated = {key for key, value in parameters.items() if value not in ({}, [])}
    if stated <= _SAYS_NOTHING and "additionalProperties" not in parameters:
        # Left open, a tool with no parameters would invite the model to make some up.
        parameters = {"additionalProperties": False}
    if isinstance(coding, BareJson | NamedJson):
        parameters = {"type": "object", **parameters}
        return _JsonWriter(rules, parameters).value(parameters)
    objects = [branch for branch in branches(parameters, parameters) if branch["type"] == "object"]
    if not objects:
        raise UnsupportedSchemaError("it does not describe an object")
    return rules.either(*map(_Writer(rules, coding, parameters, is_strict).arguments, objects))


class _JsonWriter:
    """Writes the rules for JSON whose keys come in any order. llguidance's own fix their order."""

    def __init__(self, rules: Rules, root: Schema) -> None:
        self._rules, self._root = rules, root
        self._values: dict[str, str] = {}

    def value(self, schema: object) -> str:
        key = repr(schema)
        if key not in self._values:
            try:
                choices = branches(schema, self._root)
            except UnsupportedSchemaError:  # llguidance can merge more parts than we can
                choices = []
            if any(map(self._has_keys, choices)):
                self._values[key] = name = self._rules.declare()
                self._rules.define(name, *map(self._branch, choices))
            else:
                self._values[key] = self._as_it_is(schema)
        return self._values[key]

    def _has_keys(self, schema: Schema) -> bool:
        """True for an object of listed keys only, and for an array that may hold such objects."""
        if schema["type"] == "array":
            items = schema.get("items")
            may_nest = isinstance(items, dict) and items.get("type") in (None, "object", "array")
            return may_nest and schema.keys().isdisjoint(_ARRAY_KEYWORDS)
        is_closed = not schema.get("additionalProperties") and schema.keys().isdisjoint(
            _OBJECT_KEYWORDS
        )
        return schema["type"] == "object" and is_closed and bool(schema.get("properties"))

    def _branch(self, schema: Schema) -> str:
        if not self._has_keys(schema):
            return self._as_it_is(schema)
        markup = self._rules.markup
        if schema["type"] == "array":
            item = self.value(schema["items"])
            return _array(
                schema, item, *(markup(*p) for p in (("[", _SPACE), (",", _SPACE), (_SPACE, "]")))
            )
        bodies = [
            (f"{markup(_SPACE, literal(to_json(key)), ':', _SPACE)} {self.value(part)}", required)
            for key, part, required in members(schema)
            if part is not False
        ]
        return f"{markup('{')} {self._rules.members(bodies, markup(','))} {markup(_SPACE, '}')}"

    def _as_it_is(self, schema: object) -> str:
        return self._rules.json(standalone(schema, self._root))


class _Writer:
    """Writes the rules for arguments that are tags or literals, and not JSON."""

    def __init__(
        self, rules: Rules, coding: Tags | Literals, root: Schema, is_strict: bool
    ) -> None:
        self._rules, self._coding, self._root, self._is_strict = rules, coding, root, is_strict
        self._json = _JsonWriter(rules, root).value
        self._values: dict[str, str] = {}

    def arguments(self, schema: Schema) -> str:
        rules, coding = self._rules, self._coding
        self._refuse(schema, _OBJECT_KEYWORDS)
        is_tags = isinstance(coding, Tags)
        comma = NOTHING if is_tags else rules.markup(coding.comma)
        values = schema.get("additionalProperties", True)
        if not (listed := members(schema)) and values is not False:  # only then may it make up keys
            item = rules.either(self._member(Pattern(_KEY), values))
            items = f"({item} ({comma} {item})*)?"
        else:
            usable = [m for m in listed if branches(m.schema, self._root)]
            items = rules.members(
                [(self._member(m.key, m.schema), m.required) for m in usable], comma
            )
        if is_tags:
            return items
        return f"{rules.markup(coding.brackets[0])} {items} {rules.markup(coding.brackets[1])}"

    def _refuse(self, schema: Schema, keywords: tuple[str, ...]) -> None:
        if self._is_strict and (found := next(filter(schema.__contains__, keywords), None)):
            raise UnsupportedSchemaError(f"{found} cannot be enforced in this model's call syntax")

    def _member(self, key: str, schema: object) -> str:
        rules, coding = self._rules, self._coding
        is_made_up = isinstance(key, Pattern)
        written = key if is_made_up else literal(key)
        if isinstance(coding, Tags):
            if not is_made_up and re.search(rf"[<>\n{re.escape(coding.key_close[0][0])}]", key):
                raise UnsupportedSchemaError(f"the key {key!r} cannot stand between tags")
            opening = rules.markup(coding.key_open, written, *coding.key_close, coding.padding)
            choices = branches(schema, self._root)
            values = [self._tagged(choice, choices, coding) for choice in choices]
            return f"{opening} {rules.either(*values)} {rules.markup(*coding.gap)}"
        value = self._quoted(schema) if coding.quote else self._json(schema)
        if is_made_up or re.fullmatch(_KEY, key):
            return f"{rules.markup(written, coding.assign)} {value}"
        quoted = (coding.quote, written, coding.quote) if coding.quote else (literal(to_json(key)),)
        return f"{rules.markup(*quoted, coding.assign)} {value}"

    def _tagged(self, schema: Schema, choices: list[Schema], tags: Tags) -> str:
        """Match a value and its closing tag."""
        rules = self._rules
        if schema["type"] != "string":
            return f"{self._json(schema)} {rules.markup(tags.padding, tags.value_close)}"
        other_types = {choice["type"] for choice in choices}
        text = raw_string(schema, other_types, is_strict=self._is_strict)
        padded = f"({text}) /{escape(tags.padding)}/" if tags.padding else text
        without = [tags.value_close, tags.key_open]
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
                matching = raw_string(schema, is_strict=self._is_strict)
                text = rules.text_until(coding.quote, [coding.quote], matching=matching)
                return f"{rules.markup(coding.quote)} {text}"
            case "object":
                return self.arguments(schema)
            case "array":
                self._refuse(schema, _ARRAY_KEYWORDS)
                items = True if "prefixItems" in schema else schema.get("items", True)
                if items is False:
                    return rules.markup("[]")
                return _array(
                    schema, self._quoted(items), *map(rules.markup, ("[", coding.comma, "]"))
                )
            case _:
                return self._json(schema)


def _array(schema: Schema, item: str, opening: str, comma: str, closing: str) -> str:
    least, most = int(schema.get("minItems", 0)), schema.get("maxItems")
    if most == 0:
        return f"{opening} {closing}"
    count = f"{{{max(least - 1, 0)},{'' if most is None else int(most) - 1}}}"
    others = "" if most == 1 else f"({comma} {item}){count}"
    return f"{opening} ({item} {others}){'' if least else '?'} {closing}"
