"""Find the types that a JSON Schema allows. A part that cannot be read allows any type."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from ..report import LimitError
from ..storage.json_text import to_json

MAX_SCHEMA_CHARACTERS = 1_000_000
_MAX_FOLLOWED = 1000
_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")
ALL_KINDS = frozenset({"string", "number", "boolean", "null", "array", "object"})
# Tools in the wild are often described in Python's words.
_SYNONYMS = {
    "integer": "number",
    "int": "number",
    "float": "number",
    "bool": "boolean",
    "str": "string",
    "list": "array",
    "dict": "object",
}


class ValueType(NamedTuple):
    """What a schema allows one value to be."""

    kinds: frozenset[str]
    """The JSON types that it may have."""
    strings: frozenset[str]
    """The strings that the schema lists. If "1" is one, it stays a string and is not a number."""


def require_small(schema: dict[str, Any], what: str) -> None:
    """The parser walks a tool's schema while other replies wait, so even that has a limit."""
    if (size := len(to_json(schema))) > MAX_SCHEMA_CHARACTERS:
        raise LimitError(f"{what} has {size:,} characters. The limit is {MAX_SCHEMA_CHARACTERS:,}.")


def kind_of(value: Any) -> str:
    return "null" if value is None else _SYNONYMS[type(value).__name__]


def follow(reference: Any, root: Any) -> Any:
    """Return the part of `root` that a $ref names, or None."""
    if not (isinstance(reference, str) and (reference + "/").startswith("#/")):
        return None
    for step in unquote(reference).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        if isinstance(root, list) and _INDEX.fullmatch(key) and int(key) < len(root):
            root = root[int(key)]
        else:
            root = root.get(key) if isinstance(root, dict) else None
    return root


def depth_bound(root: Any) -> int:
    """Return an upper bound on the schema's depth when each $ref is followed once."""
    references: set[str] = set()
    known: dict[int, int] = {}  # many references may lead into the same large part

    def depth(value: Any) -> int:
        if isinstance(value, dict) and isinstance(value.get("$ref"), str):
            references.add(value["$ref"])
        if not isinstance(value, dict | list):
            return 0
        if id(value) not in known:
            parts = value.values() if isinstance(value, dict) else value
            known[id(value)] = 1 + max(map(depth, parts), default=0)
        return known[id(value)]

    own = depth(root)
    # A reference by name and not by path may lead anywhere.
    targets = [follow(reference, root) for reference in list(references)[:_MAX_FOLLOWED]]
    unfollowed = len(references) - len(targets)
    return own * (1 + unfollowed) + sum(own if t is None else depth(t) for t in targets)


def parameter_type(parameters: Any, key: str) -> ValueType:
    try:
        return _parameter_type(parameters, key)
    except RecursionError:
        return ValueType(ALL_KINDS, frozenset())


def _parameter_type(parameters: Any, key: str) -> ValueType:
    objects = list(_parts(parameters, parameters, set()))
    tables = (part.get("properties") for part in objects)
    found = [table[key] for table in tables if isinstance(table, dict) and key in table]
    others = (part.get("additionalProperties") for part in objects)
    found = found or [schema for schema in others if isinstance(schema, dict)]
    schema = {"anyOf": found}
    listed = (value for part in _parts(schema, parameters, set()) for value in _constants(part))
    strings = frozenset(value for value in listed if isinstance(value, str))
    return ValueType(_kinds(schema, parameters, {}), strings)


def _parts(schema: Any, root: Any, seen: set[int]) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict) and id(schema) not in seen:
        seen.add(id(schema))
        yield schema
        for part in [follow(schema.get("$ref"), root), *_listed(schema, "allOf", "anyOf", "oneOf")]:
            yield from _parts(part, root, seen)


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
    kinds = frozenset(_SYNONYMS.get(name, name) for name in names) & ALL_KINDS
    return kinds or frozenset(map(kind_of, _constants(schema))) or ALL_KINDS


def _constants(schema: dict[str, Any]) -> list[Any]:
    return [schema["const"]] if "const" in schema else _listed(schema, "enum")


def _listed(schema: dict[str, Any], *keys: str) -> list[Any]:
    return [item for key in keys if isinstance(schema.get(key), list) for item in schema[key]]
