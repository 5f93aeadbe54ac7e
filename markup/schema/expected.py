"""Find what a JSON Schema expects of a value. A part that cannot be read allows any type."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from ...storage.json_text import to_json
from .references import ALL_KINDS, SYNONYMS, follow, kind_of

Siblings = Mapping[str, str]
"""The values of an object, each as `spelled` writes it. They select among its schema's branches."""


def spelled(value: Any) -> str:
    """Write a value as it stands between tags: a string is raw, and any other is JSON."""
    return value if isinstance(value, str) else to_json(value)


class Expected:
    """What a tool's schema allows at one place in its arguments."""

    def __init__(self, schema: Any, root: Any = None) -> None:
        self._schema, self._root = schema, schema if root is None else root

    @cached_property
    def kinds(self) -> frozenset[str]:
        """The JSON types that the value may have."""
        try:
            return _kinds(self._schema, self._root, {})
        except RecursionError:
            return ALL_KINDS

    @cached_property
    def strings(self) -> frozenset[str]:
        """The strings that the schema lists. If "1" is one, it is not a number."""
        listed = (value for part in self._all_parts for value in _constants(part))
        return frozenset(value for value in listed if isinstance(value, str))

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(key for part in self._all_parts for key in _properties(part))

    @cached_property
    def has_branches(self) -> bool:
        """True if one member's value may decide the type of another."""
        has_choice = any(_listed(part, "anyOf", "oneOf") for part in self._all_parts)
        return has_choice and sum(bool(_properties(part)) for part in self._all_parts) > 1

    def member(self, key: str, siblings: Siblings) -> "Expected":
        """Return what is expected of one property of this object."""
        for parts in (self._parts(siblings) if self.has_branches else (), self._all_parts):
            if found := [table[key] for table in map(_properties, parts) if key in table]:
                return self._any_of(found)
        return self._any_of(self._stated("additionalProperties"))

    @cached_property
    def item(self) -> "Expected":
        is_tuple = any("prefixItems" in part for part in self._all_parts)
        return self._any_of([] if is_tuple else self._stated("items"))

    def admits(self, arguments: Mapping[str, Any]) -> bool:
        """True if each key is known and has a fitting value, and no required one is missing."""
        siblings = siblings_in(arguments)
        is_open = any(part.get("additionalProperties") for part in self._all_parts)
        required = _listed(self._schema, "required") if isinstance(self._schema, dict) else []
        return all(key in arguments for key in required if isinstance(key, str)) and all(
            (is_open or key in self.keys) and kind_of(value) in self.member(key, siblings).kinds
            for key, value in arguments.items()
        )

    def _any_of(self, schemas: list[Any]) -> "Expected":
        return Expected({"anyOf": schemas}, self._root)

    def _stated(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self._all_parts if isinstance(part.get(keyword), dict)]

    @cached_property
    def _all_parts(self) -> list[dict[str, Any]]:
        return list(self._parts({}))

    def _parts(self, siblings: Siblings) -> Iterator[dict[str, Any]]:
        """Yield each schema that applies here, except the branches that the siblings rule out."""
        pending, seen = [(self._schema, False)], set()
        while pending:
            part, is_branch = pending.pop()
            if not isinstance(part, dict) or id(part) in seen:
                continue
            seen.add(id(part))
            if not (is_branch and _rules_out(siblings, part)):
                yield part
                joined = [follow(part.get("$ref"), self._root), *_listed(part, "allOf")]
                pending += ((inner, is_branch) for inner in joined)
                pending += ((inner, True) for inner in _listed(part, "anyOf", "oneOf"))


def siblings_in(members: Mapping[str, Any]) -> Siblings:
    """Return an object's plain values, by which a branch of its schema is selected."""
    return {k: spelled(value) for k, value in members.items() if not isinstance(value, list | dict)}


def _rules_out(siblings: Siblings, branch: dict[str, Any]) -> bool:
    given = ((siblings[key], of) for key, of in _properties(branch).items() if key in siblings)
    allowed = ((text, _constants(of)) for text, of in given if isinstance(of, dict))
    return any(values and text not in map(spelled, values) for text, values in allowed)


def _properties(schema: dict[str, Any]) -> dict[str, Any]:
    return table if isinstance(table := schema.get("properties"), dict) else {}


def _kinds(schema: Any, root: Any, known: dict[int, frozenset[str]]) -> frozenset[str]:
    if not isinstance(schema, dict):
        return ALL_KINDS
    if id(schema) in known:
        return known[id(schema)]
    known[id(schema)] = frozenset()  # a schema that refers to itself adds nothing by that
    kinds = _stated_kinds(schema)
    for part in [follow(schema.get("$ref"), root), *_listed(schema, "allOf")]:
        kinds &= _kinds(part, root, known)
    if choices := _listed(schema, "anyOf", "oneOf"):
        kinds &= frozenset().union(*(_kinds(choice, root, known) for choice in choices))
    known[id(schema)] = kinds | {"null"} if schema.get("nullable") is True else kinds
    return known[id(schema)]


def _stated_kinds(schema: dict[str, Any]) -> frozenset[str]:
    names = (str(name).lower() for name in _listed(schema, "type") or [schema.get("type")])
    kinds = frozenset(SYNONYMS.get(name, name) for name in names) & ALL_KINDS
    return kinds or frozenset(map(kind_of, _constants(schema))) or ALL_KINDS


def _constants(schema: dict[str, Any]) -> list[Any]:
    return [schema["const"]] if "const" in schema else _listed(schema, "enum")


def _listed(schema: dict[str, Any], *keys: str) -> list[Any]:
    return [item for key in keys if isinstance(schema.get(key), list) for item in schema[key]]
