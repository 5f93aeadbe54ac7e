"""Split a schema into simple parts, for the call syntaxes that are not JSON."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...report import GlmtoolError
from ..schema.references import ALL_KINDS, follow, kind_of

Schema = dict[str, Any]

_ROOT = "#/$defs/root"
_MAX_BRANCHES = 1000
_ANNOTATIONS = {"description", "title", "default", "examples"}


class UnsupportedSchemaError(GlmtoolError):
    """A schema uses something that cannot be enforced in the model's call syntax."""

    code = "bad-schema"


class Member(NamedTuple):
    """One property of an object's schema."""

    key: str
    schema: Any
    required: bool


def branches(schema: Any, root: Schema) -> list[Schema]:
    """Split `schema` into alternatives of one type each, with no $ref or choice at their top."""
    found, pending = [], [schema]
    for _ in range(_MAX_BRANCHES):
        if not pending:
            return found
        if (current := pending.pop(0)) is not False:
            current = current if isinstance(current, dict) else {}
            if (choices := _choices(current, root)) is None:
                found += _by_type(current)
            else:
                pending += choices
    raise UnsupportedSchemaError(f"a value has more than {_MAX_BRANCHES:,} alternatives")


def members(schema: Schema) -> list[Member]:
    """List an object's properties, with those that are only named as required."""
    properties, required = schema.get("properties", {}), schema.get("required", [])
    others = schema.get("additionalProperties", True)
    keys = dict.fromkeys([*properties, *required])
    return [Member(key, properties.get(key, others), key in required) for key in keys]


def standalone(schema: Any, root: Schema) -> Schema:
    """Make a part of `root` a schema of its own, with its references still valid."""
    if not isinstance(schema, dict):
        return {}
    moved = _moved(schema)
    return schema if moved == schema else {**moved, "$defs": {"root": _moved(root)}}


def _moved(value: Any) -> Any:
    if isinstance(value, list):
        return [_moved(item) for item in value]
    if not isinstance(value, dict):
        return value
    moved = {key: _moved(item) for key, item in value.items()}
    if isinstance(reference := value.get("$ref"), str):
        moved["$ref"] = _ROOT + reference.removeprefix("#")
    return moved


def _choices(schema: Schema, root: Schema) -> list[Any] | None:
    """Expand one $ref, anyOf, oneOf or allOf. Return None if the schema has none."""
    keyword = next((word for word in ("$ref", "anyOf", "oneOf", "allOf") if word in schema), None)
    if keyword is None:
        return None
    rest = {key: value for key, value in schema.items() if key != keyword}
    if keyword == "$ref":
        if (target := follow(schema[keyword], root)) is None:
            raise UnsupportedSchemaError("a $ref must be a path within the schema")
        return [_both(rest, target)]
    if keyword == "allOf":
        first, *others = schema[keyword] or [True]
        return [_both(rest | {keyword: others} if others else rest, first)]
    return [_both(rest, part) for part in schema[keyword]]


def _both(first: Schema, second: Any) -> Any:
    if isinstance(second, bool):
        return first if second else False
    merged = first | second
    for key in (first.keys() & second.keys()) - _ANNOTATIONS:
        ours, theirs = first[key], second[key]
        if key in ("required", "allOf"):
            merged[key] = ours + theirs
        elif key == "enum":
            merged[key] = [value for value in ours if value in theirs]
        elif key == "properties":
            shared = {k: {"allOf": [ours[k], theirs[k]]} for k in ours if k in theirs}
            merged[key] = ours | theirs | shared
        elif ours != theirs:
            raise UnsupportedSchemaError(f"two of its parts that apply together both state {key}")
    return merged


def _by_type(schema: Schema) -> Iterator[Schema]:
    if "const" in schema:
        schema = {**schema, "enum": [schema["const"]]}
    stated = schema.get("type", sorted(ALL_KINDS))
    for name in stated if isinstance(stated, list) else [stated]:
        kind = name.replace("integer", "number")
        if "enum" not in schema:
            yield {**schema, "type": name}
        elif values := [value for value in schema["enum"] if kind_of(value) == kind]:
            yield {**schema, "type": name, "enum": values}
